// The forward and backward passes of one batch.
#pragma once

#include <optional>
#include <span>

#include "common/spec/memory_plan.h"
#include "services/trainer/loss/batch_loss.h"
#include "services/trainer/scoring.h"

namespace hone {

struct GradientJob {
  const v1::RunSpec& spec;
  Scorer policy;
  // Each is there if the spec's loss has that term.
  std::optional<Scorer> reference;
  std::optional<Scorer> teacher;
  CustomLoss* custom = nullptr;
  ActivationBudget budget;
  Tensor loads;  // ExpertRouting's, which AccumulateGradients makes
};

// Adds the gradient of the forest's loss to the trained weights, summed over the ranks that shard
// them. Collective: `batch` is this rank's micro-batches. Its means are over the whole forest, so
// it does not depend on how those were cut. Gives the whole forest's metrics, and fills `values`,
// if that is given, in the order of the tokens of `batch`.
absl::StatusOr<v1::TrainMetrics> AccumulateGradients(GradientJob job, const v1::TokenForest& forest,
                                                     std::span<const MicroBatch> batch,
                                                     TokenValues* values = nullptr);

}  // namespace hone
