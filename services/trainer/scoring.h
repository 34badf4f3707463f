// Forward passes over micro-batches that keep nothing for a backward pass.
#pragma once

#include <optional>
#include <span>

#include "common/model/decoder.h"
#include "hone/v1/workers.pb.h"
#include "services/trainer/packer.h"

namespace hone {

// A model, and how its log-probs are taken.
struct Scorer {
  const Decoder* decoder = nullptr;
  const Adapter* adapter = nullptr;  // may be null
  float temperature = 1;
  int64_t chunk = 0;  // the tokens whose logits exist at once; 0 is all
  double dropout = 0;
  uint64_t dropout_seed = 0;

  int64_t ChunkOf(const MicroBatch& micro) const {
    return chunk > 0 ? chunk : std::ssize(micro.targets);
  }
};

// A micro-batch's pass, with the dropout that it points to.
class PackedPass {
 public:
  PackedPass(const Scorer& scorer, const MicroBatch& micro);
  PackedPass(const PackedPass&) = delete;

  const Pass& operator*() const { return pass_; }

 private:
  std::optional<Dropout> dropout_;
  Pass pass_;
};

// The log-probs and entropies of the trained tokens of one or more micro-batches.
TokenScores ScoreTargets(const Scorer& scorer, std::span<const MicroBatch> batch);

// The mean cross-entropy.
v1::BatchEvaluated MeasureLoss(const Scorer& scorer, const v1::TokenForest& forest,
                               std::span<const MicroBatch> batch);

// One for each of the forest's `logprobs`. Tokens that are not trained keep the sampler's.
std::vector<float> RescoreForest(const Scorer& scorer, const v1::TokenForest& forest,
                                 std::span<const MicroBatch> batch);

}  // namespace hone
