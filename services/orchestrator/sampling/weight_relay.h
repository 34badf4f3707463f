// Sees to it that every rollout server gets the trainer's weights, in time and with the right hash.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "services/orchestrator/sampling/weight_route.h"

namespace hone {

class WeightRelay {
 public:
  WeightRelay(const v1::RunSpec& spec, SendCommand send);
  WeightRelay(const WeightRelay&) = delete;

  void SetTrainer(int64_t trainer) { state_.trainer = trainer; }
  void Publish(const v1::PublishedWeights& weights);
  void AddServer(int64_t server, std::string name);
  void RemoveServer(int64_t server);
  void OnUpdated(int64_t server, const v1::WeightsUpdated& reply);
  void OnSent(const v1::WeightsSent& reply);
  // Call it after each event, and a few times a second. It tries again what has failed, and gives
  // the reason once the run cannot go on.
  absl::Status Check();
  // Nothing more is sent.
  void Stop() { stopped_ = true; }

  const std::optional<v1::PublishedWeights>& latest() const { return state_.latest; }
  // From a publication until the last server had those weights, for the last that all have.
  std::optional<double> sync_seconds() const { return sync_seconds_; }

 private:
  struct Publication {
    std::optional<uint64_t> hash;
    Stopwatch since;
    std::set<int64_t> awaited;  // servers that were there then
  };

  void Advance();
  void CompareHash(RelayState::Server& server);
  void NoteArrival(int64_t server, int64_t step);
  absl::Status Overdue() const;

  const double timeout_seconds_;
  RelayState state_;
  std::unique_ptr<WeightRoute> route_;
  std::map<int64_t, Publication> publications_;  // the last few, by step
  std::optional<double> sync_seconds_;
  Stopwatch since_check_;
  absl::Status failure_;
  bool stopped_ = false;
};

}  // namespace hone
