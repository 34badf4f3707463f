#include "cli/remote/fetch_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "common/api/sha256.h"
#include "common/base/files.h"
#include "common/base/status.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

// A file that grows, as the trace does, is taken as it then stands, up to this much larger.
constexpr int64_t kMostGrowthBytes = 256 << 20;

int64_t SizeOf(const fs::path& file) {
  std::error_code error;
  const uintmax_t size = file_size(file, error);
  return error ? -1 : static_cast<int64_t>(size);
}

// With no etag it starts again, and takes whatever the file now is.
absl::Status Download(Remote& remote, const v1::Artifact& artifact, const std::string& etag,
                      const fs::path& part) {
  const int file = open(
      part.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (etag.empty() ? O_TRUNC : 0), 0666);
  const auto cannot_write = [&] {
    return absl::ErrnoToStatus(errno, "cannot write " + part.string());
  };
  if (file < 0) return cannot_write();
  const absl::Cleanup closer = [file] { close(file); };
  v1::DownloadArtifactRequest request;
  request.set_name(artifact.name());
  request.set_etag(etag);
  request.set_offset(SizeOf(part));
  int64_t size = request.offset();
  HONE_RETURN_IF_ERROR(remote.Download(request, [&](std::string_view piece) {
    size += std::ssize(piece);
    if (size - (etag.empty() ? kMostGrowthBytes : 0) > artifact.size_bytes()) {
      return absl::DataLossError("it is longer than the orchestrator said");
    }
    for (ssize_t written = 0; !piece.empty(); piece.remove_prefix(written)) {
      if ((written = write(file, piece.data(), piece.size())) < 0) return cannot_write();
    }
    return absl::OkStatus();
  }));
  if (!etag.empty() && size != artifact.size_bytes()) {
    return absl::DataLossError("it is shorter than the orchestrator said");
  }
  return fsync(file) == 0 ? absl::OkStatus() : cannot_write();
}

}  // namespace

absl::StatusOr<FetchFolder> FetchFolder::Open(const fs::path& folder, const v1::Run& run) {
  FetchFolder copy(folder);
  const std::string whose =
      absl::StrCat("format 1\n", run.name(), "\n", run.create_time().seconds(), "\n");
  const absl::StatusOr<std::string> found = ReadFile(copy.own_ / "run");
  std::error_code error;
  if (found.ok() ? *found != whose
                 : exists(folder, error) && !exists(copy.own_, error) &&
                       !(is_directory(folder, error) && is_empty(folder, error))) {
    return BadInput(folder.string(),
                    " is neither empty nor an earlier fetch of this run, so it is ",
                    "left alone; choose another folder");
  }
  HONE_RETURN_IF_ERROR(MakeFolders(copy.own_));
  absl::StatusOr<std::unique_ptr<FolderLock>> lock = FolderLock::Take(copy.own_);
  if (!lock.ok()) return BadInput("another fetch is writing in ", folder.string());
  copy.lock_ = *std::move(lock);
  if (!found.ok()) HONE_RETURN_IF_ERROR(WriteFileAtomically(copy.own_ / "run", whose));
  std::ifstream done(copy.own_ / "done");
  for (std::string version, path; done >> version && std::getline(done.ignore(), path);) {
    copy.versions_[path] = version;
  }
  return copy;
}

absl::StatusOr<bool> FetchFolder::Fetch(Remote& remote, const v1::Artifact& artifact,
                                        const std::string& path) {
  const std::string version = Sha256Sum::Of(absl::StrCat(path, "\n", artifact.etag()));
  if (versions_[path] == version && SizeOf(root_ / path) == artifact.size_bytes()) return false;
  HONE_RETURN_IF_ERROR(MakeParent(path));
  fs::path part = own_ / (version + ".part");
  absl::Status status = Download(remote, artifact, artifact.etag(), part);
  if (absl::IsAborted(status)) {
    part = own_ / "changed.part";
    status = Download(remote, artifact, "", part);
  }
  std::error_code ignored;
  if (absl::IsDataLoss(status) || absl::IsOutOfRange(status)) remove(part, ignored);
  HONE_RETURN_IF_ERROR(status);
  HONE_RETURN_IF_ERROR(RenameDurably(part, root_ / path));
  // Without its line, a file is only fetched again.
  std::ofstream(own_ / "done", std::ios::app) << version << " " << path << "\n";
  return true;
}

void FetchFolder::RemoveParts() const {
  std::error_code error;
  for (fs::directory_iterator entry(own_, error), end; !error && entry != end;
       entry.increment(error)) {
    if (std::error_code ignored; entry->path().extension() == ".part") remove(*entry, ignored);
  }
}

absl::Status FetchFolder::MakeParent(const fs::path& path) const {
  fs::path parent = root_;
  for (const fs::path& name : path.parent_path()) {
    if (std::error_code error; is_symlink(parent /= name, error)) {
      return BadInput(parent.string(), " is a link, and nothing is written through one");
    }
  }
  return MakeFolders(parent);
}

}  // namespace hone
