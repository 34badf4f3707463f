// Samples groups from the served weights, one pass through the model at a time.
#pragma once

#include <memory>
#include <vector>

#include "common/model/decoder.h"
#include "hone/v1/workers.pb.h"
#include "services/rollout/scheduler.h"

namespace hone {

// Never changed in place: an update is loaded beside it and then takes over.
struct ServedWeights {
  std::shared_ptr<const Decoder> decoder;
  std::shared_ptr<const Adapter> adapter;  // may be null
  v1::WeightVersion version;
};

// As many pages as the run can fill, if they fit in a share of the free memory.
SchedulerLimits ChooseLimits(const Decoder& decoder, const v1::RunSpec& spec);

class Engine {
 public:
  struct StepResult {
    std::vector<v1::GroupFinished> finished;
    int64_t prefilled_tokens = 0;
    int64_t sampled_tokens = 0;
  };

  Engine(ServedWeights weights, const SchedulerLimits& limits);

  const ServedWeights& weights() const { return weights_; }
  const Scheduler& scheduler() const { return scheduler_; }

  absl::Status Start(v1::StartGroup request);
  void Release(int64_t group_id) { scheduler_.Release(group_id); }
  // Running sequences keep their KV and go on under the new weights.
  void Serve(ServedWeights weights) { weights_ = std::move(weights); }

  // Only while the scheduler is not idle.
  absl::StatusOr<StepResult> Step();

 private:
  SampledTokens Run(const StepPlan& plan) const;

  ServedWeights weights_;
  Scheduler scheduler_;
  std::vector<LayerState> states_;
};

}  // namespace hone
