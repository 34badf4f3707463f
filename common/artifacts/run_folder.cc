#include "common/artifacts/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <random>

#include "absl/memory/memory.h"
#include "common/base/files.h"
#include "common/base/status.h"

namespace hone {

namespace fs = std::filesystem;

absl::Status RunFolder::CheckIsOurs() const {
  std::error_code error;
  if (!fs::exists(root_, error) || fs::exists(marker(), error) ||
      (fs::is_directory(root_, error) && fs::is_empty(root_, error))) {
    return absl::OkStatus();
  }
  return BadInput("output_dir: ", root_.string(), " exists and is not a hone run, so it is left ",
                  "alone; choose a new or empty folder");
}

absl::Status RunFolder::Create(std::string_view spec_yaml) const {
  HONE_RETURN_IF_ERROR(MakeFolders(root_));
  std::error_code error;
  if (!fs::exists(marker(), error)) {
    const int descriptor = open(marker().c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot write in " + root_.string());
    close(descriptor);
  }
  if (std::random_device random; Id().empty()) {
    HONE_RETURN_IF_ERROR(
        WriteFileAtomically(marker(), absl::StrCat(absl::Hex(random()), "-", absl::Hex(random()))));
  }
  if (ReadFile(spec()).value_or("") == spec_yaml) return absl::OkStatus();
  return WriteFileAtomically(spec(), spec_yaml);
}

std::string RunFolder::Id() const { return ReadFile(marker()).value_or(""); }

void RunFolder::RemoveWorkInProgress() const {
  std::error_code ignored;
  for (const Path& path : {broadcasts(), staging()}) fs::remove_all(path, ignored);
}

void RunFolder::RemoveFalseStart() const {
  RemoveWorkInProgress();
  std::error_code ignored;
  for (const Path& path :
       {trace(), warnings(), report(), logs(), rollouts(), batches(), images(), state()})
    fs::remove_all(path, ignored);
}

fs::path CheckpointsOf(const v1::RunSpec& spec) {
  const std::string& own = spec.ckpt().output_dir();
  return own.empty() ? fs::path(spec.output_dir()) / "checkpoints" : fs::path(own);
}

fs::path AsidePath(const fs::path& path) {
  const fs::path plain = (path / "").parent_path();  // with no trailing slash
  for (int number = 1;; ++number) {
    fs::path aside = absl::StrCat(plain.string(), ".old-", number);
    if (std::error_code error; !fs::exists(aside, error)) return aside;
  }
}

absl::StatusOr<std::unique_ptr<FolderLock>> FolderLock::Take(const fs::path& folder) {
  if (const absl::Status made = MakeFolders(folder); !made.ok()) return BadInput(made.message());
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot open " + folder.string());
  auto lock = absl::WrapUnique(new FolderLock(descriptor));
  // Some network filesystems cannot lock a folder at all, which is no reason to refuse the run.
  if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return BadInput(folder.string(), " is in use by another hone that is still going; stop that, ",
                    "or choose another name=, output_dir= or --state-dir");
  }
  return lock;
}

FolderLock::~FolderLock() { close(descriptor_); }

}  // namespace hone
