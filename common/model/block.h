// A half of a layer: what mixes tokens, or what then works on each alone.
//
// The layer owns the norms and the linear products, and a block is all that lies between them.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "common/model/linear.h"
#include "common/model/pass.h"

namespace hone {

// The parts of a layer whose activations are let go, and computed again for the backward pass.
struct Recomputed {
  bool norms = false;
  bool attention_inputs = false;
  bool attention = false;
  bool mlp = false;
  bool middle = false;  // the stream between the two halves; it needs `norms`
  bool latent_up = false;
  bool experts = false;
  bool recurrence = false;
};

using SavedLinears = std::array<Linear::Saved, kSiteCount>;

// What a block's Backward needs from its Forward, besides what the linear products keep.
struct BlockSaved {
  virtual ~BlockSaved() = default;
  // Also whatever of `linears` is the block's to compute again.
  virtual void Forget(const Recomputed& parts, SavedLinears& linears) = 0;
  // Appends all that it holds but weights. They may be undefined, or share their memory.
  virtual void List(std::vector<Tensor*>& all) = 0;
};

// One block's part in one pass.
struct BlockCall {
  const Pass& pass;
  const std::array<Linear, kSiteCount>& linears;
  SavedLinears& kept;
  std::unique_ptr<BlockSaved>& saved;

  Projected Project(Site site, const Tensor& x) const {
    return linears[site].Forward(x, pass.adapters, kept[site]);
  }
  Projected ProjectAgain(Site site) const { return Project(site, Tensor(input(site))); }
  Tensor Back(Site site, const Tensor& grad, bool need_input = true) const {
    return linears[site].Backward(grad, pass.adapters, kept[site], need_input);
  }
  Tensor& input(Site site) const { return kept[site].input; }

  template <typename Saved>
  Saved& Begin() const {
    saved = std::make_unique<Saved>();
    return Resume<Saved>();
  }
  template <typename Saved>
  Saved& Resume() const {
    return static_cast<Saved&>(*saved);
  }
};

struct StateSizes {
  int64_t pages = 0;
  int64_t slots = 0;  // of recurrent states
  bool fp8 = false;
};

// Immutable. Its normed input is call.input(kQkv) for a mixer and call.input(kGateUp) otherwise,
// whether or not the layer has such a product. A mixer ends with kAttentionOutput.
class Block {
 public:
  virtual ~Block() = default;

  virtual Projected Forward(const BlockCall& call) const = 0;
  // Computes again whatever was forgotten, up to the inputs of its last products.
  virtual void Recall(const BlockCall& call) const = 0;
  // The gradient of its input. Without `need_input`, it may give none.
  virtual Tensor Backward(const Tensor& grad, const BlockCall& call, bool need_input) const = 0;

  virtual LayerState AllocateState(const StateSizes& /*sizes*/) const { return {}; }
  // Whether a decode step never waits for the device, and reads only the pass's tensors.
  virtual bool recordable() const { return true; }
};

// What a layer's blocks are made from.
struct BlockParts {
  const ModelConfig& config;
  int64_t layer = 0;
  const WeightLoader& loader;
  const std::array<Weight, kLooseCount>& loose;
  // With `loader.replacements`: the block that this one takes the place of.
  const Block* base = nullptr;

  RmsNorm Norm(Loose which) const {
    return {loose[which], config.norm_epsilon, config.norm_offset};
  }
};

using MadeBlock = absl::StatusOr<std::shared_ptr<const Block>>;

MadeBlock MakeAttention(const BlockParts& parts);
MadeBlock MakeDeltaNet(const BlockParts& parts);
MadeBlock MakeLatentAttention(const BlockParts& parts);
MadeBlock MakeMlp(const BlockParts& parts);
MadeBlock MakeExperts(const BlockParts& parts);

}  // namespace hone
