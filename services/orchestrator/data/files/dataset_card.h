// The `configs` in the YAML at the top of a dataset's README.md, which say what files it has.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace hone {

struct SplitPatterns {
  std::string name;
  std::vector<std::string> globs;  // within the subset's folder
};

struct Subset {
  std::string name;
  bool is_default = false;
  std::string folder;                 // empty for the top
  std::vector<SplitPatterns> splits;  // if empty, they go by the files' names
};

// None if the card declares none.
absl::StatusOr<std::vector<Subset>> ReadSubsets(std::string_view card);

}  // namespace hone
