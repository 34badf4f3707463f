#include "common/hub/dataset_names.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "re2/re2.h"

namespace hone {
namespace {

const LazyRE2 kDataName = {
    R"((?is)(.*)\.(jsonl|ndjson|json|csv|tsv|parquet|arrow|feather)(?:\.(?:gz|gzip|zst|zstd))?)"};

}  // namespace

std::string DataExtension(std::string_view name) {
  std::string extension;
  RE2::FullMatch(name, *kDataName, nullptr, &extension);
  return absl::AsciiStrToLower(extension);
}

std::string_view DataStem(std::string_view name) {
  RE2::FullMatch(name, *kDataName, &name);
  return name;
}

bool IsDatasetId(std::string_view text) {
  static const LazyRE2 kId = {R"(\w[\w.-]*/\w[\w.-]*)"};
  static const LazyRE2 kOtherFile = {R"((?i).*\.(js\w*|txt|xlsx?|zip|gz|zst|bz2|xz|pq))"};
  return RE2::FullMatch(text, *kId) && !absl::StrContains(text, "..") &&
         !absl::StrContains(text, "--") && DataExtension(text).empty() &&
         !RE2::FullMatch(text, *kOtherFile);
}

}  // namespace hone
