#include "common/python/manifest.h"

#include "common/spec/kwargs.h"

namespace hone {

PythonCode LossCode(const v1::LossSpec& loss) {
  return {.key = "loss.import_path",
          .kind = "loss",
          .import_path = loss.import_path(),
          .kwargs = KwargsText(loss.kwargs())};
}

std::string ManifestText(const v1::PythonSpec& python, const std::vector<PythonCode>& code,
                         bool foreground) {
  Json manifest = {{"foreground", foreground}, {"path", Json::array()}, {"code", Json::array()}};
  for (const std::string& folder : python.path()) manifest["path"].push_back(folder);
  for (const PythonCode& one : code) {
    manifest["code"].push_back({{"key", one.key},
                                {"kind", one.kind},
                                {"name", one.name},
                                {"import_path", one.import_path},
                                {"tools", one.tools},
                                {"kwargs", one.kwargs}});
  }
  return DumpJson(manifest);
}

CodeTraits ReadTraits(const Json& report, const std::string& key) {
  const Json& found = Member(report, key);
  const Json& fingerprint = Member(found, "fingerprint");
  return {.concurrent = Member(found, "concurrent") == true,
          .concurrent_reset = Member(found, "concurrent_reset") == true,
          .reads_token_ids = Member(found, "reads_token_ids") == true,
          .fingerprint = fingerprint.is_string() ? fingerprint.get<std::string>() : ""};
}

}  // namespace hone
