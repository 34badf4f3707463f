// The forward and backward passes of one batch.
#pragma once

#include <span>

#include "common/model/decoder.h"
#include "common/spec/memory_plan.h"
#include "hone/v1/workers.pb.h"
#include "services/trainer/packer.h"

namespace hone {

struct GradientJob {
  const Decoder& decoder;
  const Adapter* adapter;  // null when all weights are trained
  const v1::RunSpec& spec;
  float temperature;
  double dropout = 0;
  uint64_t dropout_seed = 0;
  ActivationBudget budget;
};

// Adds the gradient of the batch's loss to the trained weights. The loss is a mean over the tokens
// of all micro-batches, so it does not depend on how they were cut. Fills in the metrics of the
// loss.
v1::TrainMetrics AccumulateGradients(const GradientJob& job, std::span<const MicroBatch> batch);

// The mean cross-entropy, with no dropout and no gradient.
v1::BatchEvaluated MeasureLoss(const GradientJob& job, std::span<const MicroBatch> batch);

}  // namespace hone
