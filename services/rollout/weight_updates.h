// Turns each published version into weights that the engine can serve.
#pragma once

#include "common/weights/worker_host.h"
#include "services/rollout/engine.h"

namespace hone {

class WeightUpdates {
 public:
  WeightUpdates(const BaseModel& base, std::shared_ptr<const Decoder> frozen)
      : base_(base), frozen_(base.lora ? std::move(frozen) : nullptr) {}

  // Call it between steps, on the thread that queues them. If it fails, nothing has changed.
  absl::StatusOr<ServedWeights> Load(const TensorSource& source, const v1::WeightVersion& version);

 private:
  absl::Status Overwrite(const TensorSource& source) const;

  const BaseModel& base_;
  std::shared_ptr<const Decoder> frozen_;
  ServedWeights served_;
  // On a GPU an adapter is overwritten, since recorded steps hold its addresses. Elsewhere, and for
  // a whole model, the new weights are loaded beside the old in whatever form is fastest.
  NamedTensors replaceable_;
};

}  // namespace hone
