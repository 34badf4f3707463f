#include "common/base/temporary_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <set>

#include "absl/memory/memory.h"
#include "common/base/status.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "hone-";
// It is made once the lock is held.
constexpr char kMarker[] = ".hone-temporary";

struct InUse {
  std::mutex mutex;
  std::set<fs::path> folders;
};

// A worker exits without destroying anything.
InUse& FoldersInUse() {
  static InUse* const in_use = [] {
    std::at_quick_exit([] {
      const std::lock_guard lock(FoldersInUse().mutex);
      std::error_code ignored;
      for (const fs::path& folder : FoldersInUse().folders) fs::remove_all(folder, ignored);
    });
    return new InUse;
  }();
  return *in_use;
}

}  // namespace

void TemporaryFolder::RemoveAbandoned() {
  std::error_code error;
  const fs::path parent = fs::temp_directory_path(error);
  for (fs::directory_iterator entry(parent, error), end; entry != end; entry.increment(error)) {
    if (!entry->path().filename().native().starts_with(kPrefix)) continue;
    const int folder = open(entry->path().c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0) continue;
    if (struct stat marker; fstatat(folder, kMarker, &marker, AT_SYMLINK_NOFOLLOW) == 0 &&
                            marker.st_uid == geteuid() && flock(folder, LOCK_EX | LOCK_NB) == 0) {
      fs::remove_all(entry->path(), error);
    }
    close(folder);
  }
}

absl::StatusOr<std::unique_ptr<TemporaryFolder>> TemporaryFolder::Create(std::string_view purpose) {
  std::error_code error;
  const fs::path parent = fs::temp_directory_path(error);
  if (error) return BadInput("TMPDIR is not a folder: ", error.message());
  RemoveAbandoned();
  std::string name = absolute(parent, error) / absl::StrCat(kPrefix, purpose, "-XXXXXX");
  if (mkdtemp(name.data()) == nullptr) return absl::ErrnoToStatus(errno, "cannot create " + name);
  auto folder = absl::WrapUnique(new TemporaryFolder(name));
  if (folder->descriptor_ < 0) return absl::ErrnoToStatus(errno, "cannot open " + name);
  flock(folder->descriptor_, LOCK_SH);
  const int marker = openat(folder->descriptor_, kMarker, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  if (marker < 0) return absl::ErrnoToStatus(errno, "cannot write in " + name);
  close(marker);
  const std::lock_guard lock(FoldersInUse().mutex);
  FoldersInUse().folders.insert(folder->path_);
  return folder;
}

TemporaryFolder::TemporaryFolder(fs::path path)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {}

TemporaryFolder::~TemporaryFolder() {
  const std::lock_guard lock(FoldersInUse().mutex);
  FoldersInUse().folders.erase(path_);
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  close(descriptor_);
}

}  // namespace hone
