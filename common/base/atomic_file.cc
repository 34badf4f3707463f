#include "common/base/atomic_file.h"

#include <unistd.h>

#include "common/base/files.h"
#include "common/base/progress.h"
#include "common/base/status.h"

namespace hone {
namespace {

absl::Status CannotWrite(const std::filesystem::path& path) {
  const int error = errno;
  return absl::ErrnoToStatus(error, "cannot write " + path.string());
}

}  // namespace

AtomicFile::AtomicFile(std::filesystem::path path)
    : path_(std::move(path)),
      temporary_(absl::StrCat(path_.string(), ".", gettid(), ".tmp")),
      file_(std::fopen(temporary_.c_str(), "wbe")) {
  if (file_ == nullptr) opened_ = CannotWrite(path_);
}

AtomicFile::~AtomicFile() {
  if (file_ != nullptr) std::fclose(file_);
  unlink(temporary_.c_str());
}

absl::Status AtomicFile::Append(std::string_view bytes) {
  HONE_RETURN_IF_ERROR(opened_);
  const bool written = std::fwrite(bytes.data(), 1, bytes.size(), file_) == bytes.size();
  NoteProgress();
  return written ? absl::OkStatus() : CannotWrite(path_);
}

absl::Status AtomicFile::Sync() {
  HONE_RETURN_IF_ERROR(opened_);
  if (std::fflush(file_) != 0 || fsync(fileno(file_)) != 0) return CannotWrite(path_);
  return absl::OkStatus();
}

absl::Status AtomicFile::Commit() {
  HONE_RETURN_IF_ERROR(Sync());
  return RenameDurably(temporary_, path_);
}

}  // namespace hone
