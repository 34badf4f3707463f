// The forward and backward passes of one batch.
#pragma once

#include <span>

#include "common/model/decoder.h"
#include "hone/v1/workers.pb.h"
#include "services/trainer/packer.h"

namespace hone {

struct GradientJob {
  const Decoder& decoder;
  const Adapter* adapter;  // null when all weights are trained
  const v1::RunSpec& spec;
  float temperature;
};

// Adds the gradient of the batch's loss to the trained weights. The loss is a mean over the tokens
// of all micro-batches, so it does not depend on how they were cut. Fills in the metrics of the
// loss.
v1::TrainMetrics AccumulateGradients(const GradientJob& job, std::span<const MicroBatch> batch);

}  // namespace hone
