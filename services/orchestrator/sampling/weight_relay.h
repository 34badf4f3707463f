// Passes the trainer's weights on to the rollout servers, and deletes snapshots that none needs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>

#include "common/base/stopwatch.h"
#include "services/orchestrator/sampling/links.h"

namespace hone {

class WeightRelay {
 public:
  // Only files in `snapshot_folder` are ever deleted, whatever path a worker names.
  WeightRelay(SendCommand send, std::filesystem::path snapshot_folder)
      : send_(std::move(send)), folder_(std::move(snapshot_folder)) {}

  void Publish(const v1::PublishedWeights& weights);
  // Sends it the latest weights, if the trainer has published any.
  void AddServer(int64_t server);
  void RemoveServer(int64_t server);
  void Acknowledge(int64_t server, int64_t version);

  // From the latest weights' publication until the last server had them.
  double sync_seconds() const { return sync_seconds_; }

 private:
  void SendLatest(int64_t server);
  void DeleteUnneeded();

  const SendCommand send_;
  const std::filesystem::path folder_;
  std::optional<v1::PublishedWeights> latest_;
  Stopwatch since_publish_;
  std::set<int64_t> awaited_;  // servers that were there at the latest publication
  double sync_seconds_ = 0;
  std::map<int64_t, std::set<int64_t>> unacknowledged_;  // versions, by server
  std::map<int64_t, std::filesystem::path> snapshots_;   // by version
};

}  // namespace hone
