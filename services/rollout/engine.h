// Samples groups from the served weights, one pass through the model at a time.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "hone/v1/workers.pb.h"
#include "services/rollout/model_runner.h"
#include "services/rollout/scheduler.h"

namespace hone {

struct ServedWeights {
  std::shared_ptr<const Decoder> decoder;
  std::shared_ptr<const Adapter> adapter;  // may be null
  v1::WeightVersion version;
};

struct EngineOptions {
  SchedulerLimits limits;
  bool fp8_cache = false;
  bool graphs = true;
};

class Engine {
 public:
  struct StepResult {
    std::vector<v1::GroupFinished> finished;
    int64_t prefilled_tokens = 0;
    int64_t sampled_tokens = 0;
  };

  Engine(ServedWeights weights, const EngineOptions& options);

  const ServedWeights& weights() const { return weights_; }
  const Scheduler& scheduler() const { return scheduler_; }

  absl::Status Start(v1::StartGroup request);
  void Release(int64_t group_id) { scheduler_.Release(group_id); }
  // Running sequences keep their KV and go on under the new weights.
  void Serve(ServedWeights weights);

  // Queues what steps it can, and finishes the oldest. Only while the scheduler is not idle.
  absl::StatusOr<StepResult> Step();

 private:
  struct QueuedStep {
    PendingTokens pending;
    v1::WeightVersion version;
    int64_t prefilled_tokens = 0;
  };

  ServedWeights weights_;
  Scheduler scheduler_;
  ModelRunner runner_;
  std::deque<QueuedStep> queued_;
};

}  // namespace hone
