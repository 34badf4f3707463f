// Cuts a batch into micro-batches for several ranks, so that they have equally much to do.
#pragma once

#include <span>
#include <vector>

#include "common/hub/model_flops.h"
#include "services/trainer/packer.h"

namespace hone {

struct DealRules {
  // As for PackBatch.
  int64_t max_tokens = 0;
  int64_t vocab = 0;
  bool packing = true;
  std::vector<bool> idle;

  int ranks = 1;
  TrainingFlops flops;
  bool whole_samples = false;  // the micro-batches of a sample go to one rank, one after another
};

struct DealtBatch {
  std::vector<MicroBatch> all;  // rank by rank
  std::vector<size_t> starts;   // of each rank's, and then the end

  std::span<const MicroBatch> Of(int rank) const {
    return std::span(all).subspan(starts[rank], starts[rank + 1] - starts[rank]);
  }
};

double FlopsOf(const MicroBatch& micro, const TrainingFlops& flops);

// Ranks that shard a model wait for each other at every layer, so it is their first micro-batches
// that cost about the same, and then their second. A tree is split if that pays for repeating its
// prompt. One rank gets what PackBatch gives.
absl::StatusOr<DealtBatch> DealBatch(const v1::TokenForest& forest, const DealRules& rules);

}  // namespace hone
