#include "services/orchestrator/data/files/file_names.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/hub/dataset_names.h"
#include "re2/re2.h"

namespace hone {
namespace {

using Splits = std::map<std::string, FileNames>;

constexpr std::array<std::pair<const char*, const char*>, 3> kSplitWords = {{
    {"train", "train|training"},
    {"validation", "validation|valid|dev|val"},
    {"test", "test|testing|eval|evaluation"},
}};

// A number becomes its length and then its digits, which sorts as its value does.
std::string NaturalKey(std::string_view name) {
  std::string key;
  while (!name.empty()) {
    const size_t digits = std::ranges::find_if_not(name, absl::ascii_isdigit) - name.begin();
    std::string_view number = name.substr(0, digits);
    while (number.starts_with('0')) number.remove_prefix(1);
    key += digits > 0 ? absl::StrFormat("%04d%s", number.size(), number) : std::string(1, name[0]);
    name.remove_prefix(std::max<size_t>(digits, 1));
  }
  return key;
}

std::string GlobAsRegex(std::string_view glob) {
  static const LazyRE2 kClass = {R"(\[(!?)([^]]+)\])"};
  std::string regex;
  for (std::string_view negated, members; !glob.empty();) {
    if (absl::ConsumePrefix(&glob, "**/")) {
      regex += "(?:.*/)?";
    } else if (absl::ConsumePrefix(&glob, "**")) {
      regex += ".*";
    } else if (RE2::Consume(&glob, *kClass, &negated, &members)) {
      absl::StrAppend(&regex, negated.empty() ? "[" : "[^", members, "]");
    } else {
      const char c = glob.front();
      regex += c == '*' ? "[^/]*" : (c == '?' ? "[^/]" : RE2::QuoteMeta(glob.substr(0, 1)));
      glob.remove_prefix(1);
    }
  }
  return regex;
}

// `after` is what follows the word, and so says whether it is in a folder's name or the file's.
Splits ByWord(const FileNames& files, std::string_view after) {
  Splits splits;
  for (const auto& [split, words] : kSplitWords) {
    const RE2 pattern(absl::StrCat("(?i)(?:^|[-._ 0-9/])(?:", words, ")", after));
    for (const std::string& file : files) {
      if (RE2::PartialMatch(file, pattern)) splits[split].push_back(file);
    }
  }
  return splits;
}

// As push_to_hub names them, which gives a split any name.
Splits ByShardName(const FileNames& files, std::string_view folder) {
  const RE2 pattern(absl::StrCat(folder, R"((\w+(?:\.\w+)*)-\d{5}-of-\d{5}[^/]*)"));
  Splits splits;
  for (const std::string& file : files) {
    if (std::string split; RE2::FullMatch(file, pattern, &split)) splits[split].push_back(file);
  }
  return splits;
}

}  // namespace

bool IsDataFile(std::string_view path) {
  static const LazyRE2 kIgnored = {
      R"((?i)(^|/)(\.|__[^/]*/|~\$|_[^/]*\.json$)|)"
      R"((^|/)(config|dataset_infos?|dataset_dict|state|metadata|dataset-metadata|manifest)\.json$)"};
  return !DataExtension(path).empty() && !RE2::PartialMatch(path, *kIgnored);
}

void SortNaturally(FileNames& files) {
  std::vector<std::pair<std::string, std::string>> keyed;
  for (std::string& file : files) keyed.emplace_back(NaturalKey(file), std::move(file));
  std::ranges::sort(keyed);
  for (size_t i = 0; i < files.size(); ++i) files[i] = std::move(keyed[i].second);
}

FileNames MatchGlob(const FileNames& files, std::string_view glob) {
  absl::ConsumePrefix(&glob, "./");
  const std::string_view fixed = glob.substr(0, glob.find_first_of("*?["));
  const RE2 pattern(GlobAsRegex(glob), RE2::Quiet);
  FileNames matches;
  for (const std::string& file : files) {
    if (file.starts_with(fixed) && RE2::FullMatch(file, pattern)) matches.push_back(file);
  }
  return matches;
}

Splits SplitByName(const FileNames& files) {
  if (Splits splits = ByShardName(files, "data/"); !splits.empty()) return splits;
  if (Splits splits = ByWord(files, "(?:[-._ 0-9][^/]*)?/"); !splits.empty()) return splits;
  Splits splits = ByWord(files, "[-._ 0-9][^/]*$");
  if (splits.empty()) return {{"train", files}};
  // Someone may name the `data` folder itself, whose train_sft and train_gen are two splits.
  Splits sharded = ByShardName(files, "");
  const auto is_variant = [&](const auto& split) {
    return sharded.size() > splits.size() && split.first.find('_') != std::string::npos;
  };
  return std::ranges::any_of(sharded, is_variant) ? sharded : splits;
}

}  // namespace hone
