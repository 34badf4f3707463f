// What a rollout server keeps for one run, beside the engine.
#pragma once

#include <memory>
#include <optional>

#include "common/service/metrics.h"
#include "common/service/worker_link.h"
#include "services/rollout/engine.h"
#include "services/rollout/weight_updates.h"

namespace hone {

class ServedRun {
 public:
  // Loads the weights of version 0. Hold no turn.
  static absl::StatusOr<std::unique_ptr<ServedRun>> Load(const v1::WorkerCommand& load,
                                                         WorkerHost& host, Metrics& metrics);

  const RunKey& key() const { return key_; }
  const BaseModel& base() const { return base_; }
  // For an engine that has this run alone.
  const EngineOptions& options() const { return options_; }
  ServedWeights TakeFirstWeights() { return std::move(first_); }

  // Reads a published version. Call it between steps.
  absl::StatusOr<ServedWeights> Update(const v1::PublishedWeights& published);

  void NoteUse(const TenantUse& use);
  void NoteSampled(int64_t tokens) { sampled_.Increment(static_cast<double>(tokens)); }

 private:
  ServedRun(std::shared_ptr<Tenancy> tenancy, RunKey key, BaseModel base, Metrics& metrics);

  const std::shared_ptr<Tenancy> tenancy_;  // goes last
  const RunKey key_;
  const BaseModel base_;
  EngineOptions options_;
  ServedWeights first_;
  std::optional<WeightUpdates> updates_;

  RunMetrics metrics_;
  prometheus::Gauge& version_;
  prometheus::Gauge& queued_;
  prometheus::Gauge& running_;
  prometheus::Gauge& kv_tokens_;
  prometheus::Counter& sampled_;
  prometheus::Counter& loads_;
  prometheus::Counter& load_seconds_;
};

}  // namespace hone
