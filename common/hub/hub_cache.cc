#include "common/hub/hub_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdio>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/base/files.h"
#include "common/base/progress.h"
#include "common/base/status.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

bool Exists(const fs::path& path) {
  std::error_code error;
  return exists(path, error);
}

// Each client names a download in progress in its own way, but all start with the etag.
uintmax_t BytesSoFar(const fs::path& blobs, const std::string& etag) {
  uintmax_t bytes = 0;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(blobs, error)) {
    if (entry.path().filename().string().starts_with(etag)) bytes += entry.file_size(error);
  }
  return bytes;
}

// Waits for as long as the holder's download grows.
absl::Status WaitForLock(int lock, const fs::path& blobs, const RemoteFile& file,
                         absl::Duration patience) {
  std::optional<uintmax_t> seen;
  absl::Time deadline;
  while (flock(lock, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return absl::OkStatus();  // no locks here; the hash still guards us
    if (!seen) absl::FPrintF(stderr, "waiting for another process to download %s\n", file.name);
    if (const uintmax_t bytes = BytesSoFar(blobs, file.etag); bytes != seen) {
      seen = bytes;
      deadline = absl::Now() + patience;
      NoteProgress();
    }
    if (absl::Now() > deadline) {
      return absl::DeadlineExceededError(
          absl::StrCat("the process that holds this lock has downloaded no more of ", file.name,
                       " for ", absl::FormatDuration(patience)));
    }
    absl::SleepFor(absl::Milliseconds(100));
  }
  return absl::OkStatus();
}

}  // namespace

HubCache::HubCache(const HubSettings& settings, const std::string& repository, RepositoryKind kind)
    : folder_(settings.cache / ((kind == RepositoryKind::kModel ? "models--" : "datasets--") +
                                absl::StrReplaceAll(repository, {{"/", "--"}}))),
      locks_(settings.cache / ".locks" / folder_.filename()),
      patience_(6 * settings.stall) {}  // longer than the holder's own tries take

std::optional<std::string> HubCache::Commit(const std::string& revision) const {
  if (IsCommit(revision)) return revision;
  std::string commit = ReadFile(folder_ / "refs" / revision).value_or("");
  absl::StripAsciiWhitespace(&commit);
  return IsCommit(commit) ? std::optional(commit) : std::nullopt;
}

fs::path HubCache::Snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

bool HubCache::Has(const std::string& commit, const std::string& name) const {
  return Exists(Snapshot(commit) / name);
}

bool HubCache::IsKnownAbsent(const std::string& commit, const std::string& name) const {
  return Exists(folder_ / ".no_exist" / commit / name);
}

void HubCache::RememberCommit(const std::string& revision, const std::string& commit) const {
  if (Commit(revision) == commit) return;
  const fs::path file = folder_ / "refs" / revision;
  if (MakeFolders(file.parent_path()).ok()) WriteFileAtomically(file, commit).IgnoreError();
}

void HubCache::RememberAbsent(const std::string& commit, const std::string& name) const {
  if (IsKnownAbsent(commit, name)) return;
  const fs::path file = folder_ / ".no_exist" / commit / name;
  if (MakeFolders(file.parent_path()).ok()) WriteFileAtomically(file, "").IgnoreError();
}

fs::path HubCache::ListingFile(const std::string& commit) const {
  return folder_ / ".hone" / "listings-v1" / commit;
}

std::optional<std::set<std::string>> HubCache::Listing(const std::string& commit) const {
  const absl::StatusOr<std::string> text = ReadFile(ListingFile(commit));
  if (!text.ok()) return std::nullopt;
  return std::set<std::string>(absl::StrSplit(*text, '\n', absl::SkipEmpty()));
}

void HubCache::RememberListing(const Revision& revision) const {
  const fs::path file = ListingFile(revision.commit);
  if (Exists(file) || !MakeFolders(file.parent_path()).ok()) return;
  WriteFileAtomically(file, absl::StrJoin(revision.files, "\n")).IgnoreError();
}

absl::Status HubCache::AddBlob(HubClient& hub, const RemoteFile& file) const {
  const fs::path blobs = folder_ / "blobs";
  if (Exists(blobs / file.etag)) return absl::OkStatus();
  HONE_RETURN_IF_ERROR(MakeFolders(blobs));
  HONE_RETURN_IF_ERROR(MakeFolders(locks_));
  const fs::path lock_file = locks_ / (file.etag + ".lock");
  const int lock = open(lock_file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664);
  if (lock < 0) return absl::ErrnoToStatus(errno, "cannot create " + lock_file.string());
  const absl::Cleanup unlocker = [lock] { close(lock); };
  HONE_RETURN_IF_ERROR(WithContext(WaitForLock(lock, blobs, file, patience_), lock_file.string()));
  if (Exists(blobs / file.etag)) return absl::OkStatus();

  const fs::path partial = blobs / (file.etag + ".incomplete");
  HONE_RETURN_IF_ERROR(hub.Download(file, partial));
  return RenameDurably(partial, blobs / file.etag);
}

absl::Status HubCache::Add(HubClient& hub, const std::string& commit,
                           const std::string& name) const {
  if (Has(commit, name)) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const RemoteFile file, hub.FindFile(commit, name));
  HONE_RETURN_IF_ERROR(AddBlob(hub, file));
  if (Has(commit, name)) return absl::OkStatus();  // another process linked it meanwhile

  const fs::path link = Snapshot(commit) / name;
  HONE_RETURN_IF_ERROR(MakeFolders(link.parent_path()));
  const fs::path blob = (folder_ / "blobs" / file.etag).lexically_relative(link.parent_path());
  const fs::path temporary = absl::StrCat(link.string(), ".", gettid(), ".tmp");
  if (symlink(blob.c_str(), temporary.c_str()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot link " + link.string());
  }
  return RenameDurably(temporary, link);
}

}  // namespace hone
