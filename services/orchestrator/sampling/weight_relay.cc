#include "services/orchestrator/sampling/weight_relay.h"

#include <algorithm>

namespace hone {

void WeightRelay::Publish(const v1::PublishedWeights& weights) {
  latest_ = weights;
  if (weights.has_snapshot_path()) {
    snapshots_[weights.version().step()] =
        folder_ / std::filesystem::path(weights.snapshot_path()).filename();
  }
  since_publish_.Lap();
  for (const auto& [server, versions] : unacknowledged_) {
    awaited_.insert(server);
    SendLatest(server);
  }
}

void WeightRelay::AddServer(int64_t server) {
  unacknowledged_.try_emplace(server);
  if (latest_) SendLatest(server);
}

void WeightRelay::RemoveServer(int64_t server) {
  unacknowledged_.erase(server);
  awaited_.erase(server);
  DeleteUnneeded();
}

void WeightRelay::Acknowledge(int64_t server, int64_t version) {
  if (const auto found = unacknowledged_.find(server); found != unacknowledged_.end()) {
    found->second.erase(found->second.begin(), found->second.upper_bound(version));
    if (found->second.empty() && awaited_.erase(server) > 0 && awaited_.empty())
      sync_seconds_ = since_publish_.seconds();
  }
  DeleteUnneeded();
}

void WeightRelay::SendLatest(int64_t server) {
  v1::WorkerCommand command;
  *command.mutable_update_weights()->mutable_weights() = *latest_;
  unacknowledged_.at(server).insert(latest_->version().step());
  send_(server, std::move(command));
}

void WeightRelay::DeleteUnneeded() {
  if (!latest_) return;
  int64_t oldest_needed = latest_->version().step();  // by a server that joins later
  for (const auto& [server, versions] : unacknowledged_) {
    if (!versions.empty()) oldest_needed = std::min(oldest_needed, *versions.begin());
  }
  while (!snapshots_.empty() && snapshots_.begin()->first < oldest_needed) {
    std::error_code ignored;
    std::filesystem::remove(snapshots_.extract(snapshots_.begin()).mapped(), ignored);
  }
}

}  // namespace hone
