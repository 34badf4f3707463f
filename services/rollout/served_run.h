// What a rollout server keeps for one run, beside the engine.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "common/run_files/run_files.h"
#include "common/service/metrics.h"
#include "common/service/worker_link.h"
#include "services/rollout/engine.h"
#include "services/rollout/waiting_groups.h"
#include "services/rollout/weight_receiver.h"
#include "services/rollout/weight_updates.h"

namespace hone {

class ServedRun {
 public:
  // Loads the weights of version 0. Hold no turn. `link` is woken when new ones have been fetched.
  static absl::StatusOr<std::unique_ptr<ServedRun>> Load(v1::WorkerCommand& load, WorkerHost& host,
                                                         WorkerLink& link, Metrics& metrics);

  const RunKey& key() const { return key_; }
  const BaseModel& base() const { return base_; }
  // For an engine that has this run alone.
  const EngineOptions& options() const { return options_; }
  ServedWeights TakeFirstWeights() { return std::move(first_); }

  WeightReceiver& receiver() { return *receiver_; }
  WaitingGroups& waiting() { return waiting_; }
  // Call them between steps. The first takes what the trainer in this process has left.
  absl::StatusOr<ServedWeights> UpdateInProcess(const v1::WeightVersion& version);
  absl::StatusOr<ServedWeights> Update(const WeightImage& weights);
  void NoteFetched(const v1::WeightsUpdated& answer);

  void NoteUse(const TenantUse& use);
  void NoteSampled(int64_t tokens) { sampled_.Increment(static_cast<double>(tokens)); }

 private:
  ServedRun(std::shared_ptr<Tenancy> tenancy, RunKey key, BaseModel base, Metrics& metrics);
  absl::StatusOr<ServedWeights> Update(const TensorSource& source,
                                       const v1::WeightVersion& version);

  const std::shared_ptr<Tenancy> tenancy_;  // goes last
  std::shared_ptr<RunFiles> files_;
  const RunKey key_;
  const BaseModel base_;
  EngineOptions options_;
  ServedWeights first_;
  std::optional<WeightUpdates> updates_;
  std::optional<WeightReceiver> receiver_;
  WaitingGroups waiting_;

  RunMetrics metrics_;
  prometheus::Gauge& version_;
  prometheus::Gauge& queued_;
  prometheus::Gauge& running_;
  prometheus::Gauge& kv_tokens_;
  prometheus::Counter& sampled_;
  prometheus::Counter& loads_;
  prometheus::Counter& load_seconds_;
  prometheus::Counter& received_bytes_;
  prometheus::Counter& failed_fetches_;
};

}  // namespace hone
