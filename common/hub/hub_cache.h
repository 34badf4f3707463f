// One repository's part of the cache, laid out and locked as huggingface_hub does it.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "common/hub/hub_client.h"
#include "common/hub/hub_settings.h"

namespace hone {

class HubCache {
 public:
  HubCache(const HubSettings& settings, const std::string& repository,
           RepositoryKind kind = RepositoryKind::kModel);

  // The commit that a branch or tag last stood at, or the revision itself if it is a commit.
  std::optional<std::string> Commit(const std::string& revision) const;
  std::filesystem::path Snapshot(const std::string& commit) const;
  bool Has(const std::string& commit, const std::string& name) const;
  bool IsKnownAbsent(const std::string& commit, const std::string& name) const;
  // All the files that the commit has on the hub, so that a part is never taken for the whole.
  std::optional<std::set<std::string>> Listing(const std::string& commit) const;

  // These only save later requests, so a cache that is read-only is no error.
  void RememberCommit(const std::string& revision, const std::string& commit) const;
  void RememberAbsent(const std::string& commit, const std::string& name) const;
  void RememberListing(const Revision& revision) const;

  // Downloads the file unless some snapshot has its contents, and links it into this one.
  absl::Status Add(HubClient& hub, const std::string& commit, const std::string& name) const;

 private:
  absl::Status AddBlob(HubClient& hub, const RemoteFile& file) const;
  std::filesystem::path ListingFile(const std::string& commit) const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
  absl::Duration patience_;
};

}  // namespace hone
