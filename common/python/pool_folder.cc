#include "common/python/pool_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "absl/memory/memory.h"
#include "common/base/files.h"
#include "common/base/status.h"
#include "common/python/package_files.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "hone-python-";
constexpr char kManifest[] = "manifest.json";

// A process that is killed leaves its folder. The manifest is written once the lock is held.
void RemoveAbandoned(const fs::path& parent) {
  std::error_code error;
  for (fs::directory_iterator entry(parent, error), end; entry != end; entry.increment(error)) {
    if (!entry->path().filename().native().starts_with(kPrefix)) continue;
    const int folder = open(entry->path().c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0) continue;
    if (struct stat manifest; fstatat(folder, kManifest, &manifest, AT_SYMLINK_NOFOLLOW) == 0 &&
                              manifest.st_uid == geteuid() &&
                              flock(folder, LOCK_EX | LOCK_NB) == 0) {
      fs::remove_all(entry->path(), error);
    }
    close(folder);
  }
}

absl::Status Write(const fs::path& file, std::string_view text) {
  if ((std::ofstream(file) << text).flush()) return absl::OkStatus();
  return absl::UnavailableError("cannot write " + file.string());
}

}  // namespace

absl::StatusOr<std::unique_ptr<PoolFolder>> PoolFolder::Create(const std::string& manifest) {
  std::error_code error;
  const fs::path parent = fs::temp_directory_path(error);
  if (error) return BadInput("TMPDIR is not a folder: ", error.message());
  RemoveAbandoned(parent);
  std::string name = absolute(parent, error) / absl::StrCat(kPrefix, "XXXXXX");
  if (mkdtemp(name.data()) == nullptr) return absl::ErrnoToStatus(errno, "cannot create " + name);
  auto folder = absl::WrapUnique(new PoolFolder(name));
  if (folder->descriptor_ < 0) return absl::ErrnoToStatus(errno, "cannot open " + name);
  flock(folder->descriptor_, LOCK_SH);

  HONE_RETURN_IF_ERROR(MakeFolders(folder->path_ / "hone"));
  for (const PackageFile& file : PackageFiles()) {
    HONE_RETURN_IF_ERROR(Write(folder->path_ / "hone" / file.name, file.text));
  }
  HONE_RETURN_IF_ERROR(
      Write(folder->path_ / "__main__.py", "from hone.worker import main\nmain()\n"));
  HONE_RETURN_IF_ERROR(Write(folder->path_ / kManifest, manifest));
  return folder;
}

PoolFolder::PoolFolder(fs::path path)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {}

PoolFolder::~PoolFolder() {
  std::error_code error;
  fs::remove_all(path_, error);
  close(descriptor_);
}

}  // namespace hone
