#include "common/python/pool_folder.h"

#include <fstream>

#include "common/base/files.h"
#include "common/base/status.h"
#include "common/python/package_files.h"

namespace hone {
namespace {

absl::Status Write(const std::filesystem::path& file, std::string_view text) {
  if ((std::ofstream(file) << text).flush()) return absl::OkStatus();
  return absl::UnavailableError("cannot write " + file.string());
}

}  // namespace

absl::StatusOr<std::unique_ptr<TemporaryFolder>> MakePoolFolder(const std::string& manifest) {
  HONE_ASSIGN_OR_RETURN(auto folder, TemporaryFolder::Create("python"));
  const std::filesystem::path& root = folder->path();
  HONE_RETURN_IF_ERROR(MakeFolders(root / "hone"));
  for (const PackageFile& file : PackageFiles()) {
    HONE_RETURN_IF_ERROR(Write(root / "hone" / file.name, file.text));
  }
  HONE_RETURN_IF_ERROR(Write(root / "__main__.py", "from hone.worker import main\nmain()\n"));
  HONE_RETURN_IF_ERROR(Write(root / "manifest.json", manifest));
  return folder;
}

}  // namespace hone
