#include "services/orchestrator/api/uploads.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/api/sha256.h"
#include "common/base/atomic_file.h"
#include "common/base/files.h"
#include "common/base/printable.h"
#include "common/base/status.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

constexpr char kData[] = ".data";
// So that empty files and folders count too.
constexpr int64_t kBytesPerName = 4096;

int64_t CountBytes(const fs::path& folder) {
  int64_t bytes = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    bytes += kBytesPerName;
    if (!entry->path().filename().native().starts_with(kData)) continue;
    std::error_code gone;
    const uintmax_t size = entry->file_size(gone);
    if (!gone) bytes += static_cast<int64_t>(size);
  }
  return bytes;
}

auto RemoveAtExit(const fs::path& path) {
  return absl::Cleanup([path] {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  });
}

// Another upload of the same bytes may have got there first.
absl::Status MoveIntoPlace(const fs::path& from, const fs::path& to) {
  const absl::Status moved = RenameDurably(from, to);
  std::error_code error;
  return exists(from, error) && exists(to, error) ? absl::OkStatus() : moved;
}

absl::Status Link(const fs::path& data, const fs::path& name) {
  std::error_code error;
  create_hard_link(data, name, error);
  return absl::ErrnoToStatus(error.value(), "cannot link " + Quoted(name.filename().string()));
}

}  // namespace

absl::StatusOr<v1::Upload> Uploads::Receive(Read read) {
  v1::UploadDataRequest message;
  if (!read(message)) return BadInput("the stream has no message");
  const std::string name = message.file_name();
  if (!IsPlainPath(name) || absl::StrContains(name, '/')) {
    return BadInput("file_name ", Quoted(name), " must be 1 to 200 bytes, with no slash, control ",
                    "character or leading dot");
  }
  if (!message.data().empty() || !IsSha256(message.sha256()) ||
      message.sha256() == Sha256Sum::Of("")) {
    HONE_RETURN_IF_ERROR(ReceiveData(message, read));
  }
  std::error_code error;
  const uintmax_t size = file_size(DataOf(message.sha256()), error);
  if (error) return absl::NotFoundError("no upload has that sha256; send its data");
  HONE_RETURN_IF_ERROR(GiveName(message.sha256(), name));
  v1::Upload upload;
  upload.set_name(absl::StrCat(kUploadsPrefix, message.sha256(), "/", name));
  upload.set_size_bytes(static_cast<int64_t>(size));
  upload.set_sha256(message.sha256());
  return upload;
}

absl::Status Uploads::ReceiveData(v1::UploadDataRequest& message, Read read) {
  HONE_ASSIGN_OR_RETURN(const fs::path partial, NewPartial());
  const auto remover = RemoveAtExit(partial);
  HONE_RETURN_IF_ERROR(MakeFolders(partial));
  AtomicFile file(partial / kData);
  Sha256Sum sum;
  for (int64_t size = 0;;) {
    const int64_t bytes = std::ssize(message.data());
    if (bytes > kMaxChunkBytes) {
      return BadInput("a message may have up to ", kMaxChunkBytes >> 20, " MiB of data");
    }
    if ((size += bytes) > limits_.file_bytes) {
      return BadInput("the file is larger than the limit of ", limits_.file_bytes >> 20,
                      " MiB; split it, or put it in the data root");
    }
    HONE_RETURN_IF_ERROR(Reserve(bytes));
    HONE_RETURN_IF_ERROR(file.Append(message.data()));
    sum.Add(message.data());
    if (!message.sha256().empty()) break;
    if (!read(message)) return BadInput("the stream ended with no sha256, so it was not kept");
  }
  if (const std::string found = sum.Finish(); found != message.sha256()) {
    return BadInput("the data's SHA-256 is ", found, ", and not ", Quoted(message.sha256()));
  }
  HONE_RETURN_IF_ERROR(file.Commit());
  return MoveIntoPlace(partial, folder_ / message.sha256());
}

absl::Status Uploads::GiveName(const std::string& sha256, const std::string& name) {
  const fs::path target = folder_ / sha256 / name;
  if (std::error_code error; exists(target, error)) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const fs::path partial, NewPartial());
  const auto remover = RemoveAtExit(partial);
  HONE_RETURN_IF_ERROR(name.ends_with(kFolderEnding) ? LinkListed(DataOf(sha256), partial)
                                                     : Link(DataOf(sha256), partial));
  return MoveIntoPlace(partial, target);
}

absl::Status Uploads::LinkListed(const fs::path& listing, const fs::path& into) {
  if (std::error_code error; file_size(listing, error) > kMaxListingBytes) {
    return BadInput("a ", kFolderEnding, " file may have up to ", kMaxListingBytes >> 20, " MiB");
  }
  HONE_ASSIGN_OR_RETURN(const std::string text, ReadFile(listing));
  HONE_RETURN_IF_ERROR(MakeFolders(into));
  int files = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    if (++files > kMaxFolderFiles) return BadInput("it lists over ", kMaxFolderFiles, " files");
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(line, absl::MaxSplits("  ", 1));
    const std::string_view path = absl::StripPrefix(parts.second, "./");
    if (!IsSha256(parts.first) || !IsPlainPath(path)) {
      return BadInput("line ", files, " of a ", kFolderEnding, " file must be a SHA-256, two ",
                      "spaces and a relative path with no hidden part");
    }
    if (std::error_code error; !exists(DataOf(parts.first), error)) {
      return absl::FailedPreconditionError(Quoted(path) + " has not been uploaded");
    }
    HONE_RETURN_IF_ERROR(Reserve(kBytesPerName * (1 + std::ranges::count(path, '/'))));
    HONE_RETURN_IF_ERROR(MakeFolders((into / path).parent_path()));
    HONE_RETURN_IF_ERROR(Link(DataOf(parts.first), into / path));
  }
  return absl::OkStatus();
}

absl::StatusOr<fs::path> Uploads::NewPartial() {
  const fs::path partials = folder_ / ".partial";
  std::unique_lock lock(mutex_);
  if (partials_ == 0) {
    std::error_code ignored;
    fs::remove_all(partials, ignored);  // what a crash left
    used_bytes_ = CountBytes(folder_);
  }
  fs::path partial = partials / absl::StrCat(++partials_);
  lock.unlock();
  HONE_RETURN_IF_ERROR(Reserve(2 * kBytesPerName));
  HONE_RETURN_IF_ERROR(MakeFolders(partials));
  return partial;
}

absl::Status Uploads::Reserve(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (used_bytes_ + bytes > limits_.total_bytes) used_bytes_ = CountBytes(folder_);
  if (used_bytes_ + bytes > limits_.total_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the uploads have reached the limit of ", limits_.total_bytes >> 20,
                     " MiB; the operator can remove old ones from uploads/ in --state-dir"));
  }
  used_bytes_ += bytes;
  return absl::OkStatus();
}

fs::path Uploads::DataOf(std::string_view sha256) const { return folder_ / sha256 / kData; }

}  // namespace hone
