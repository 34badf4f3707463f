// Weights that a server fetches by itself, from files or from its own process. Each is told of
// every version in order, and files that none needs are deleted.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>

#include "services/orchestrator/sampling/weight_route.h"

namespace hone {

class FileRoute final : public WeightRoute {
 public:
  // Only files in `folder` are ever deleted, whatever path a worker names.
  FileRoute(RelayState& state, std::filesystem::path folder)
      : state_(state), folder_(std::move(folder)) {}

  void OnPublished() override { Keep(*state_.latest); }
  void OnRemoved(int64_t server) override { readers_.erase(server); }
  absl::Status OnUpdated(int64_t server, const v1::WeightsUpdated& reply) override;
  absl::Status OnSent(const v1::WeightsSent& reply) override;
  void Advance() override;

 private:
  struct Version {
    std::optional<v1::PublishedWeights> whole, delta;
    bool delta_failed = false;
  };
  struct Reader {
    int64_t sent = kNoStep;
    std::set<int64_t> unanswered;  // steps
    int64_t first_transfer =
        0;  // a snapshot follows, or will follow, any failure of an earlier one
  };

  void Keep(const v1::PublishedWeights& weights);
  // Whether deltas lead from that step to the latest.
  bool LeadsOn(int64_t step) const;
  void CatchUp(int64_t server, Reader& reader);
  void Send(int64_t server, Reader& reader, const v1::PublishedWeights& weights);
  void DeleteUnneeded();

  RelayState& state_;
  const std::filesystem::path folder_;
  std::map<int64_t, Version> versions_;  // by step
  std::map<int64_t, Reader> readers_;    // by server
  std::optional<int64_t> asked_at_;  // the latest step when the trainer was asked for a snapshot
};

}  // namespace hone
