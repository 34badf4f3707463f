// The modules of clients/python/hone, as they were when this program was built.
#pragma once

#include <string_view>
#include <vector>

namespace hone {

struct PackageFile {
  std::string_view name;
  std::string_view text;
};

std::vector<PackageFile> PackageFiles();

}  // namespace hone
