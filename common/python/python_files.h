// Picks what a spec's Python needs out of a folder that may hold much else.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "absl/status/statusor.h"

namespace hone {

// Relative paths, with nothing hidden. With `deep`, those in the folders within too.
absl::StatusOr<std::set<std::string>> FilesIn(const std::filesystem::path& folder, bool deep);

// The modules and packages called one of `names`, and those that their lines with `import` name.
// A package with an `__init__.py` brings its data files. `names` gains all that those lines name.
absl::StatusOr<std::set<std::string>> PythonFiles(const std::filesystem::path& folder,
                                                  std::set<std::string>& names);

}  // namespace hone
