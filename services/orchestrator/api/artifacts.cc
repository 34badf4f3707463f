#include "services/orchestrator/api/artifacts.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>

#include "absl/strings/str_format.h"
#include "common/api/names.h"
#include "common/artifacts/run_folder.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "services/orchestrator/data/files/open_file.h"
#include "utf8_validity.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kPieceBytes = 256 << 10;

bool IsOffered(std::string_view path) {
  const RunFolder folder("");
  const fs::path top = path.substr(0, path.find('/'));
  return IsPlainPath(path) && utf8_range::IsStructurallyValid(path) && !path.ends_with(".tmp") &&
         top != folder.state() && top != folder.batches() && top != folder.broadcasts() &&
         top != folder.staging();
}

std::string Etag(const struct stat& facts) {
  return absl::StrFormat("%x-%x-%x.%x", facts.st_ino, facts.st_size, facts.st_mtim.tv_sec,
                         facts.st_mtim.tv_nsec);
}

// One name at a time, so that nothing can be swapped for a link between a check and the opening.
std::unique_ptr<OpenFile> OpenBeneath(const fs::path& folder, const fs::path& path) {
  constexpr int kFlags = O_RDONLY | O_CLOEXEC | O_NONBLOCK;
  int descriptor = open(folder.c_str(), kFlags);
  for (const fs::path& part : path) {
    if (descriptor < 0) break;
    const OpenFile parent(descriptor);
    descriptor = openat(parent.descriptor(), part.c_str(), kFlags | O_NOFOLLOW);
  }
  return descriptor < 0 ? nullptr : std::make_unique<OpenFile>(descriptor);
}

// The run may remove a folder meanwhile, which must not hide the others.
void AddPaths(const fs::path& folder, const std::string& prefix, std::vector<std::string>& paths) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::string path = prefix + entry->path().filename().string();
    std::error_code gone;
    if (!IsOffered(path) || entry->is_symlink(gone)) continue;
    entry->is_directory(gone) ? AddPaths(entry->path(), path + "/", paths)
                              : paths.push_back(std::move(path));
  }
}

}  // namespace

std::vector<v1::Artifact> FindArtifacts(const fs::path& folder, const std::string& after,
                                        int64_t count) {
  std::vector<std::string> paths;
  AddPaths(folder, "", paths);
  std::erase_if(paths, [&](const std::string& path) { return path <= after; });
  std::ranges::sort(paths);
  std::vector<v1::Artifact> artifacts;
  for (const std::string& path : paths) {
    if (std::ssize(artifacts) == count) break;
    struct stat facts{};
    if (lstat((folder / path).c_str(), &facts) != 0 || !S_ISREG(facts.st_mode)) continue;
    v1::Artifact& artifact = artifacts.emplace_back();
    artifact.set_name(path);
    artifact.set_size_bytes(facts.st_size);
    artifact.set_etag(Etag(facts));
  }
  return artifacts;
}

absl::Status ReadArtifact(const fs::path& folder, std::string_view path, int64_t offset,
                          const std::string& etag,
                          absl::FunctionRef<absl::Status(std::string)> send) {
  if (offset < 0) return BadInput("offset must be 0 or more");
  const std::unique_ptr<OpenFile> file = IsOffered(path) ? OpenBeneath(folder, path) : nullptr;
  struct stat facts{};
  if (file == nullptr || fstat(file->descriptor(), &facts) != 0 || !S_ISREG(facts.st_mode)) {
    return absl::NotFoundError("the run has no artifact " + Quoted(path));
  }
  const absl::Status changed = absl::AbortedError(Quoted(path) + " has changed");
  if (!etag.empty() && etag != Etag(facts)) return changed;
  if (offset > facts.st_size) {
    return absl::OutOfRangeError(absl::StrCat("offset is past the ", facts.st_size, " bytes"));
  }
  while (offset < facts.st_size) {
    absl::StatusOr<std::string> piece =
        file->Read(offset, std::min(kPieceBytes, facts.st_size - offset));
    if (!piece.ok()) return absl::DataLossError(piece.status().message());
    if (piece->empty()) return changed;
    offset += std::ssize(*piece);
    HONE_RETURN_IF_ERROR(send(*std::move(piece)));
  }
  return absl::OkStatus();
}

}  // namespace hone
