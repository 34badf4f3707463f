// Samples groups from the served weights, one pass through the model at a time.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "absl/types/span.h"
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
  struct StepResult : StepOutcome {
    int64_t prefilled_tokens = 0;
    int64_t sampled_tokens = 0;
    int64_t preemptions = 0;
  };

  Engine(ServedWeights weights, const EngineOptions& options);

  const ServedWeights& weights() const { return weights_; }
  const Scheduler& scheduler() const { return scheduler_; }

  // These four are the Scheduler's.
  absl::Status Start(v1::StartGroup request, Owner owner = Owner::kRun, int32_t top_logprobs = 0);
  absl::Status Extend(const v1::ExtendSequence& request);
  void End(int64_t group_id, int32_t sequence, Owner owner = Owner::kRun) {
    scheduler_.End(group_id, sequence, owner);
  }
  void Release(int64_t group_id, Owner owner = Owner::kRun) { scheduler_.Release(group_id, owner); }
  // Sequences under way keep their KV and go on under the new weights.
  void Serve(ServedWeights weights);

  // Queues what steps it can, and finishes the oldest, if there is one.
  absl::StatusOr<StepResult> Step();

 private:
  struct QueuedStep {
    PendingTokens pending;
    v1::WeightVersion version;
    int64_t prefilled_tokens = 0;
  };

  absl::Status CheckIds(absl::Span<const int32_t> ids) const;

  ServedWeights weights_;
  Scheduler scheduler_;
  ModelRunner runner_;
  std::deque<QueuedStep> queued_;
};

}  // namespace hone
