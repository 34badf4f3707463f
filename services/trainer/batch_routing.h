// The experts that a batch's tokens go to: those that the rollout chose, and how evenly they
// spread.
#pragma once

#include "common/collectives/communicator.h"
#include "common/hub/model_config.h"
#include "hone/v1/workers.pb.h"
#include "services/trainer/packer.h"

namespace hone {

// Refuses a forest whose sampled tokens lack their experts, or have some that the model lacks.
absl::Status CheckReplay(const v1::TokenForest& forest, const ModelConfig& model);

// ExpertRouting::replayed, on the host.
at::Tensor ReplayedExperts(const v1::TokenForest& forest, const MicroBatch& micro,
                           const ModelConfig& model);

// `loads` is this rank's ExpertRouting::loads. Collective, on the CPU.
void AddLoadMetrics(const at::Tensor& loads, Communicator& ranks, v1::TrainMetrics& metrics);

}  // namespace hone
