#include "cli/run/earlier_run.h"

#include <map>

#include "absl/strings/str_replace.h"
#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/status.h"
#include "common/spec/load.h"
#include "common/spec/print.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

// The name chooses the folder only while `output_dir` has its default.
std::string_view FolderKey(const v1::RunSpec& spec) {
  std::error_code error;
  const bool by_name = spec.output_dir() == fs::absolute("runs/" + spec.name(), error);
  return by_name ? "name= (or output_dir=)" : "output_dir=";
}

std::string WaysForward(const v1::RunSpec& spec) {
  return absl::StrCat("Give this run another ", FolderKey(spec),
                      ", or pass --restart to move the old folder aside.");
}

// The settings that can change the result, as JSON text by dotted key.
std::map<std::string, std::string> Settings(v1::RunSpec spec) {
  spec.clear_name();
  spec.clear_output_dir();
  spec.clear_log();
  std::map<std::string, std::string> settings;
  const Json flat = Json::parse(SpecToJson(spec)).flatten();
  for (const auto& [pointer, value] : flat.items()) {
    if (value.is_null()) continue;
    settings[absl::StrReplaceAll(pointer.substr(1), {{"/", "."}})] = DumpJson(value);
  }
  return settings;
}

std::string DescribeChanges(const v1::RunSpec& before, const v1::RunSpec& now) {
  std::map<std::string, std::pair<std::string, std::string>> values;
  for (auto& [key, value] : Settings(before)) values[key] = {value, "unset"};
  for (auto& [key, value] : Settings(now)) {
    values.try_emplace(key, "unset", "").first->second.second = value;
  }
  std::string changes;
  for (const auto& [key, pair] : values) {
    if (pair.first == pair.second) continue;
    absl::StrAppend(&changes, "  ", key, ": ", pair.first, " -> ", pair.second, "\n");
  }
  return changes;
}

bool IsInside(const fs::path& path, const fs::path& folder) {
  std::error_code error;
  if (!fs::exists(path, error)) return false;
  const fs::path relative = fs::relative(path, folder, error);
  return !relative.empty() && *relative.begin() != "..";
}

}  // namespace

absl::StatusOr<std::optional<Trace>> FindEarlierRun(const RunFolder& folder,
                                                    const v1::RunSpec& spec) {
  std::error_code error;
  const bool has_result = fs::exists(folder.adapter(), error) || fs::exists(folder.model(), error);
  if (!has_result && !fs::exists(folder.trace(), error)) return std::nullopt;
  absl::StatusOr<Trace> trace = ReadTrace(folder.trace());
  if (!trace.ok()) return BadInput(trace.status().message(), "\n", WaysForward(spec));
  if (!has_result && trace->steps.empty()) return std::nullopt;
  return *std::move(trace);
}

absl::Status CheckAlreadyDone(const RunFolder& folder, const Trace& trace,
                              const v1::RunSpec& spec) {
  const std::string root = folder.root().string();
  const absl::StatusOr<v1::RunSpec> before = LoadSpec(folder.spec());
  if (!before.ok()) return BadInput(before.status().message(), "\n", WaysForward(spec));
  std::string changes = DescribeChanges(*before, spec);
  HONE_ASSIGN_OR_RETURN(const Fingerprints data, FingerprintData(spec));
  for (const auto& [key, hash] : data) {
    if (trace.data.contains(key) && trace.data.at(key) != hash) {
      absl::StrAppend(&changes, "  ", key, ": the file's contents changed\n");
    }
  }
  if (!changes.empty()) {
    return BadInput(root, " holds a run that differs from this one:\n", changes, WaysForward(spec));
  }
  if (trace.state != v1::RUN_STATE_SUCCEEDED) {
    return BadInput(root, " holds a run that stopped after step ", trace.steps.size(),
                    ", and hone cannot resume a run.\n", WaysForward(spec));
  }
  if (std::error_code error; !fs::exists(folder.result(spec), error)) {
    return BadInput("the run in ", root, " finished, but ", folder.result(spec).string(),
                    " is gone.\n", WaysForward(spec));
  }
  return absl::OkStatus();
}

absl::StatusOr<fs::path> MoveAside(const RunFolder& folder, const v1::RunSpec& spec) {
  for (const std::string& input : {spec.model().name(), spec.tokenizer().name(), spec.data().path(),
                                   spec.eval().data().path()}) {
    if (IsInside(input, folder.root())) {
      return BadInput("--restart would move ", input,
                      ", which this run reads; give the run another ", FolderKey(spec), " instead");
    }
  }
  const fs::path root = (folder.root() / "").parent_path();  // with no trailing slash
  for (int number = 1;; ++number) {
    const fs::path aside = absl::StrCat(root.string(), ".old-", number);
    if (std::error_code error; fs::exists(aside, error)) continue;
    HONE_RETURN_IF_ERROR(RenameDurably(root, aside));
    return aside;
  }
}

}  // namespace hone
