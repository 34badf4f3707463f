// A dataset's repository on a hub, whose files are downloaded into the shared cache as needed.
#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "common/hub/hub_cache.h"
#include "common/hub/hub_client.h"
#include "common/hub/hub_settings.h"

namespace hone {

// For one thread at a time.
class HubDataset {
 public:
  // As its main branch stands or, with no hub to ask, as it last stood.
  static absl::StatusOr<std::unique_ptr<HubDataset>> Open(const std::string& id);

  const std::set<std::string>& files() const { return revision_.files; }
  absl::StatusOr<std::filesystem::path> Fetch(const std::string& file);

 private:
  HubDataset(const HubSettings& settings, const std::string& id);
  absl::Status FindRevision();
  absl::Status UseCachedRevision(const std::string& commit);

  HubSettings settings_;
  std::string id_;
  HubCache cache_;
  HubClient hub_;
  Revision revision_;
  bool unrecorded_ = false;  // the hub told of `revision_`, and the cache may not know it
};

}  // namespace hone
