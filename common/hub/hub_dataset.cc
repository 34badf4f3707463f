#include "common/hub/hub_dataset.h"

#include <cstdio>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "common/base/printable.h"
#include "common/base/status.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

// With a copy in the cache, a slow hub is not worth delaying the start for.
constexpr absl::Duration kDeadlineWhenCached = absl::Seconds(2);

bool LeavesSnapshot(const std::string& file) {
  const std::string path = absl::StrCat("/", file, "/");
  return absl::StrContains(path, "/../") || absl::StrContains(path, "/./") ||
         absl::StrContains(path, "//") || absl::StrContains(path, '\0');
}

}  // namespace

HubDataset::HubDataset(const HubSettings& settings, const std::string& id)
    : settings_(settings),
      id_(id),
      cache_(settings, id, RepositoryKind::kDataset),
      hub_(settings, id, RepositoryKind::kDataset) {}

absl::StatusOr<std::unique_ptr<HubDataset>> HubDataset::Open(const std::string& id) {
  HONE_ASSIGN_OR_RETURN(const HubSettings settings, HubSettingsFromEnvironment());
  std::unique_ptr<HubDataset> dataset(new HubDataset(settings, id));
  HONE_RETURN_IF_ERROR(dataset->FindRevision());
  std::erase_if(dataset->revision_.files, LeavesSnapshot);
  return dataset;
}

absl::Status HubDataset::FindRevision() {
  const std::optional<std::string> known = cache_.Commit("main");
  if (settings_.offline) {
    if (known) return UseCachedRevision(*known);
    return BadInput(id_, " is not a file or a folder, and no such dataset is in ",
                    settings_.cache.string(), "; unset HF_HUB_OFFLINE to download it");
  }
  const bool listed = known && cache_.Listing(*known);
  absl::StatusOr<Revision> found =
      hub_.FindRevision("main", listed ? kDeadlineWhenCached : 6 * settings_.stall);
  if (!found.ok()) {
    if (!known) return WithContext(found.status(), "no such file or folder here");
    absl::FPrintF(stderr, "warning: using the cached copy: %s\n", found.status().message());
    return UseCachedRevision(*known);
  }
  revision_ = *std::move(found);
  unrecorded_ = true;
  return absl::OkStatus();
}

absl::Status HubDataset::UseCachedRevision(const std::string& commit) {
  revision_.commit = commit;
  if (auto listing = cache_.Listing(commit)) {
    revision_.files = *std::move(listing);
    return absl::OkStatus();
  }
  absl::FPrintF(stderr, "warning: %s: reading the cached files, which may not be all\n", id_);
  const fs::path snapshot = cache_.Snapshot(commit);
  std::error_code error;
  for (fs::recursive_directory_iterator entry(snapshot, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->is_regular_file(error))
      revision_.files.insert(entry->path().lexically_relative(snapshot));
  }
  return error ? BadInput("cannot list ", snapshot.string(), ": ", error.message())
               : absl::OkStatus();
}

absl::StatusOr<fs::path> HubDataset::Fetch(const std::string& file) {
  if (settings_.offline && !cache_.Has(revision_.commit, file)) {
    return BadInput(Quoted(file), " of ", id_, " is not in ", settings_.cache.string(),
                    "; unset HF_HUB_OFFLINE to download it");
  }
  HONE_RETURN_IF_ERROR(cache_.Add(hub_, revision_.commit, file));
  // Only now, so that the cache never names a snapshot that it lacks.
  if (std::exchange(unrecorded_, false)) {
    cache_.RememberListing(revision_);
    cache_.RememberCommit("main", revision_.commit);
  }
  return cache_.Snapshot(revision_.commit) / file;
}

}  // namespace hone
