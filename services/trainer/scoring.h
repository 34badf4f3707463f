// Forward passes over micro-batches that keep nothing for a backward pass.
#pragma once

#include <optional>
#include <span>

#include "common/model/decoder.h"
#include "hone/v1/workers.pb.h"
#include "services/trainer/batch_images.h"
#include "services/trainer/packer.h"
#include "services/trainer/parallel/all_to_all_exchange.h"
#include "services/trainer/parallel/context/context_share.h"
#include "services/trainer/parallel/lockstep.h"

namespace hone {

// A model, and how its log-probs are taken.
struct Scorer {
  const Decoder* decoder = nullptr;
  const Adapter* adapter = nullptr;  // may be null
  float temperature = 1;
  int64_t chunk = 0;  // the tokens whose logits exist at once; 0 is all
  double dropout = 0;
  uint64_t dropout_seed = 0;
  std::span<const Shard> shards;  // of the decoder and the adapter
  Parallelism parallel;
  // Each may be null.
  const RowImages* images = nullptr;
  const v1::TokenForest* replayed = nullptr;  // the batch, whose tokens keep their experts

  int64_t ChunkOf(const MicroBatch& micro) const {
    return chunk > 0 ? chunk : std::ssize(micro.targets);
  }
  // See Lockstep::Run. A rank with fewer passes than another still serves that one with its
  // experts.
  absl::Status InLockstep(size_t passes, bool backward, Lockstep::Work work) const;
  // Ranks that share their micro-batches have the same results, which must count once.
  bool reports() const { return parallel.mesh.context->rank() == 0; }
};

// The pass of this rank's share of a micro-batch, with the dropout that it points to.
class PackedPass {
 public:
  // `loads` is ExpertRouting's.
  PackedPass(const Scorer& scorer, const MicroBatch& micro, Tensor loads = {});
  PackedPass(const PackedPass&) = delete;

  const Pass& operator*() const { return pass_; }
  const ContextShare& share() const { return share_; }

 private:
  ContextShare share_;
  std::optional<Dropout> dropout_;
  AllToAllExchange exchange_;
  Pass pass_;
};

// These three are collective, and `batch` is this rank's micro-batches, which may be none.

// The log-probs and entropies of their trained tokens. Undefined if there are none.
TokenScores ScoreTargets(const Scorer& scorer, std::span<const MicroBatch> batch);

// The mean cross-entropy, over all ranks.
v1::BatchEvaluated MeasureLoss(const Scorer& scorer, const v1::TokenForest& forest,
                               std::span<const MicroBatch> batch);

// One for each of the forest's `logprobs`. Tokens that are not trained keep the sampler's.
std::vector<float> RescoreForest(const Scorer& scorer, const v1::TokenForest& forest,
                                 std::span<const MicroBatch> batch);

}  // namespace hone
