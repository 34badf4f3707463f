#include "services/orchestrator/data/files/choose_files.h"

#include <algorithm>
#include <cstdio>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/base/json.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/hub/dataset_names.h"
#include "services/orchestrator/data/files/data_limits.h"
#include "services/orchestrator/data/files/dataset_card.h"
#include "services/orchestrator/data/files/open_file.h"

namespace hone {
namespace {

using Splits = std::map<std::string, FileNames>;

std::string List(const std::vector<std::string>& names) {
  constexpr size_t kShown = 20;
  std::string list;
  for (size_t i = 0; i < std::min(names.size(), kShown); ++i) {
    absl::StrAppend(&list, i > 0 ? ", " : "", Quoted(names[i]));
  }
  return names.size() > kShown ? absl::StrCat(list, " and ", names.size() - kShown, " more") : list;
}

// `folder` is empty or ends in a slash.
FileNames Within(const FileNames& files, std::string_view folder) {
  FileNames inside;
  for (std::string_view file : files) {
    if (absl::ConsumePrefix(&file, folder)) inside.emplace_back(file);
  }
  return inside;
}

class Chooser {
 public:
  Chooser(const DataFolder& folder, const v1::DataSpec& spec, const std::string& key)
      : folder_(folder), spec_(spec), key_(key), files_(folder.files) {
    SortNaturally(files_);
  }

  absl::StatusOr<FileNames> Choose() {
    HONE_ASSIGN_OR_RETURN(const Subset subset, FindSubset());
    root_ = (std::filesystem::path(subset.folder) / "").lexically_normal();
    if (root_ == ".") root_.clear();
    files_ = Within(files_, root_);
    HONE_ASSIGN_OR_RETURN(FileNames chosen,
                          subset.splits.empty() ? ByLayout() : ByPatterns(subset.splits));
    if (chosen.empty()) return NoFiles();
    for (std::string& file : chosen) file.insert(0, root_);
    return chosen;
  }

 private:
  bool Has(const std::string& file) const { return std::ranges::count(files_, file) > 0; }
  std::string split() const { return spec_.split().empty() ? "train" : spec_.split(); }

  absl::StatusOr<std::string> Read(const std::string& name) const {
    HONE_ASSIGN_OR_RETURN(const std::filesystem::path path, folder_.fetch(root_ + name));
    const auto file = OpenFile::ForReading(path);
    if (!file.ok()) return WithContext(file.status(), path.string());
    return (*file)->Read(0, std::min((*file)->size(), kMaxRowBytes));
  }

  absl::StatusOr<Subset> FindSubset() const {
    HONE_ASSIGN_OR_RETURN(const std::string card, Has("README.md") ? Read("README.md") : "");
    const absl::StatusOr<std::vector<Subset>> subsets = ReadSubsets(card);
    HONE_RETURN_IF_ERROR(WithContext(subsets.status(), spec_.path() + "/README.md"));
    const std::string& wanted = spec_.subset();
    if (subsets->empty()) return SubsetByFolder();
    std::vector<std::string> names;
    for (const Subset& subset : *subsets) {
      const bool usual = subset.is_default || subset.name == "default" || subsets->size() == 1;
      if (wanted.empty() ? usual : subset.name == wanted) return subset;
      names.push_back(subset.name);
    }
    return BadInput(key_, ".subset: ", spec_.path(),
                    wanted.empty() ? " has several subsets" : " has no subset " + Quoted(wanted),
                    "; set it to one of ", List(names));
  }

  absl::StatusOr<Subset> SubsetByFolder() const {
    const std::string& wanted = spec_.subset();
    for (const std::string& folder : {wanted, "data/" + wanted}) {
      if (!wanted.empty() && !Within(files_, folder + "/").empty()) return Subset{.folder = folder};
    }
    if (wanted.empty() || wanted == "default") return Subset();
    return BadInput(key_, ".subset: ", spec_.path(), " has no subset ", Quoted(wanted),
                    ": no README.md declares any, and no folder in it has that name");
  }

  absl::StatusOr<FileNames> ByPatterns(const std::vector<SplitPatterns>& splits) const {
    const auto found = std::ranges::find(splits, split(), &SplitPatterns::name);
    if (found == splits.end()) {
      std::vector<std::string> names;
      std::ranges::transform(splits, std::back_inserter(names), &SplitPatterns::name);
      return NoSuchSplit(names);
    }
    FileNames chosen;
    for (const std::string& glob : found->globs) {
      FileNames matches = MatchGlob(files_, glob);
      std::erase_if(matches, [&](const auto& file) { return file != glob && !IsDataFile(file); });
      if (matches.empty()) {
        return BadInput(spec_.path(), "/README.md names ", Quoted(root_ + glob),
                        ", but no such file is there in a format that hone reads");
      }
      chosen.insert(chosen.end(), matches.begin(), matches.end());
      if (chosen.size() > kMaxFiles) return WithContext(TooManyFiles(), spec_.path());
    }
    return chosen;
  }

  absl::StatusOr<FileNames> ByLayout() const {
    if (Has("dataset_dict.json")) {
      HONE_ASSIGN_OR_RETURN(const auto splits, ReadSavedList("dataset_dict.json", "splits", ""));
      if (std::ranges::count(splits, split()) == 0) return NoSuchSplit(splits);
      return SavedFiles(split() + "/");
    }
    if (Has("state.json") && Has("dataset_info.json")) {
      return split() == "train" ? SavedFiles("") : NoSuchSplit({"train"});
    }
    FileNames data = files_;
    std::erase_if(data, std::not_fn(IsDataFile));
    if (data.empty()) return NoFiles();
    const Splits splits = SplitByName(data);
    std::vector<std::string> names;
    std::set<std::string> strays(data.begin(), data.end());
    for (const auto& [name, members] : splits) {
      names.push_back(name);
      for (const std::string& file : members) strays.erase(file);
    }
    if (!splits.contains(split())) return NoSuchSplit(names);
    WarnOfLeftOut({strays.begin(), strays.end()}, "whose names tell no split");
    return WithoutCopies(splits.at(split()));
  }

  // save_to_disk lists its shards, and `map` may have left other Arrow files beside them.
  absl::StatusOr<FileNames> SavedFiles(const std::string& folder) const {
    HONE_ASSIGN_OR_RETURN(FileNames files,
                          ReadSavedList(folder + "state.json", "_data_files", "filename"));
    const std::set<std::string> present(files_.begin(), files_.end());
    for (std::string& file : files) {
      if (present.contains(file.insert(0, folder))) continue;
      return BadInput(spec_.path(), " lacks ", Quoted(root_ + file), ", which state.json lists");
    }
    return files;
  }

  // The names in the file's `list`: its items, or that `member` of each.
  absl::StatusOr<std::vector<std::string>> ReadSavedList(const std::string& file, const char* list,
                                                         std::string_view member) const {
    HONE_ASSIGN_OR_RETURN(const std::string text, Has(file) ? Read(file) : "");
    const Json json = ParseJson(text).value_or(nullptr);
    std::vector<std::string> names;
    for (const Json& item : Member(json, list)) {
      const Json& name = member.empty() ? item : Member(item, member);
      if (name.is_string()) names.push_back(name.get<std::string>());
    }
    if (!names.empty()) return names;
    return BadInput(spec_.path(), "/", root_, file, " is missing, or has no `", list, "`");
  }

  // The same rows are often published in two formats, and JSON beside Parquet describes it.
  FileNames WithoutCopies(const FileNames& files) const {
    const bool parquet = std::ranges::any_of(
        files, [](const std::string& file) { return DataExtension(file) == "parquet"; });
    FileNames kept, copies;
    std::set<std::string_view> stems;
    for (const std::string& file : files) {
      const bool copy =
          (parquet && DataExtension(file) == "json") || !stems.insert(DataStem(file)).second;
      (copy ? copies : kept).push_back(file);
    }
    WarnOfLeftOut(copies, "which seem to copy or describe other files");
    return kept;
  }

  void WarnOfLeftOut(const FileNames& files, std::string_view why) const {
    if (files.empty()) return;
    absl::FPrintF(stderr, "warning: %s: leaving out %s, %s\n", spec_.path(), List(files), why);
  }

  absl::Status NoSuchSplit(const std::vector<std::string>& names) const {
    return BadInput(key_, ".split: ", spec_.path(), " has no split ", Quoted(split()),
                    "; set it to one of ", List(names),
                    split().ends_with(']') ? ", and take the first rows with max_samples" : "");
  }

  absl::Status NoFiles() const {
    return BadInput(key_, ".path: ", spec_.path(), " has no data files; their names must end in ",
                    ".jsonl, .json, .csv or .tsv (or those and .gz or .zst), .parquet or .arrow");
  }

  const DataFolder& folder_;
  const v1::DataSpec& spec_;
  const std::string& key_;
  std::string root_;  // the subset's folder
  FileNames files_;   // within it
};

}  // namespace

absl::StatusOr<FileNames> ChooseFiles(const DataFolder& folder, const v1::DataSpec& spec,
                                      const std::string& key) {
  return Chooser(folder, spec, key).Choose();
}

}  // namespace hone
