#include "common/python/python_files.h"

#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/api/names.h"
#include "common/base/files.h"
#include "common/base/status.h"
#include "re2/re2.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

// It errs on the side of too many, and so also finds `import_module("name")`.
std::vector<std::string> ImportedNames(const std::string& source) {
  static const LazyRE2 kFrom = {R"(^\s*from\s+([\pL\pN_]+))"};
  static const LazyRE2 kWord = {R"((?:^|[^\pL\pN_.])([\pL\pN_]+))"};
  std::vector<std::string> names;
  for (std::string_view line : absl::StrSplit(source, '\n')) {
    line = line.substr(0, line.find('#'));
    if (!absl::StrContains(line, "import")) continue;
    std::string name;
    if (RE2::PartialMatch(line, *kFrom, &name) && !absl::StrContains(line, ';')) {
      names.push_back(name);
      continue;
    }
    while (RE2::FindAndConsume(&line, *kWord, &name)) names.push_back(name);
  }
  return names;
}

absl::StatusOr<std::set<std::string>> FilesOfModule(const fs::path& folder,
                                                    const std::string& name) {
  std::error_code error;
  std::set<std::string> files;
  if (is_regular_file(folder / (name + ".py"), error)) files.insert(name + ".py");
  const bool package = exists(folder / name / "__init__.py", error);
  if (!package && (!files.empty() || !is_directory(folder / name, error))) return files;
  HONE_ASSIGN_OR_RETURN(const std::set<std::string> inside, FilesIn(folder / name, /*deep=*/true));
  for (const std::string& file : inside) {
    if (file.ends_with(".py") || (package && !file.ends_with(".pyc"))) {
      files.insert(absl::StrCat(name, "/", file));
    }
  }
  return files;
}

}  // namespace

absl::StatusOr<std::set<std::string>> FilesIn(const fs::path& folder, bool deep) {
  std::set<std::string> files;
  std::error_code error;
  int seen = 0;
  for (fs::recursive_directory_iterator
           entry(folder, fs::directory_options::follow_directory_symlink, error),
       end;
       !error && entry != end; entry.increment(error)) {
    if (++seen > kMaxFolderFiles) {
      return BadInput(folder.string(), " has over ", kMaxFolderFiles, " files, which is too many ",
                      "to upload; put it in the orchestrator's data root");
    }
    const bool hidden = entry->path().filename().native().starts_with('.');
    if (hidden || !deep) entry.disable_recursion_pending();
    if (std::error_code broken; !hidden && !entry->is_directory(broken)) {
      files.insert(entry->path().lexically_relative(folder));
    }
  }
  if (error) return BadInput("cannot list all of ", folder.string(), ": ", error.message());
  return files;
}

absl::StatusOr<std::set<std::string>> PythonFiles(const fs::path& folder,
                                                  std::set<std::string>& names) {
  std::set<std::string> files;
  for (std::vector<std::string> pending(names.begin(), names.end()); !pending.empty();) {
    HONE_ASSIGN_OR_RETURN(const auto found, FilesOfModule(folder, pending.back()));
    pending.pop_back();
    for (const std::string& file : found) {
      if (!files.insert(file).second || !file.ends_with(".py")) continue;
      HONE_ASSIGN_OR_RETURN(const std::string source, ReadFile(folder / file));
      for (const std::string& name : ImportedNames(source)) {
        if (names.insert(name).second) pending.push_back(name);
      }
    }
  }
  return files;
}

}  // namespace hone
