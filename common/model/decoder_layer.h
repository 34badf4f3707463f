// One pre-norm layer: a block that mixes tokens, then an MLP or experts.
#pragma once

#include <array>

#include "common/model/block.h"

namespace hone {

class DecoderLayer {
 public:
  // What Backward needs from Forward.
  struct Saved {
    SavedLinears linears;
    Tensor before_attention;
    std::unique_ptr<BlockSaved> mixer;
    Tensor before_mlp;
    std::unique_ptr<BlockSaved> mlp;

    void Forget(const Recomputed& parts);
    // All that it holds but weights. Some share their memory.
    std::vector<Tensor*> Activations();
  };

  // `base` is needed with `loader.replacements`, and supplies the weights that are not replaced.
  static absl::StatusOr<DecoderLayer> Load(const ModelConfig& config, int64_t index,
                                           const WeightLoader& loader,
                                           const DecoderLayer* base = nullptr);

  Stream Forward(const Stream& in, const Pass& pass, Saved& saved) const;
  // Computes again whatever was forgotten.
  void Recall(const Pass& pass, Saved& saved) const;
  // From the gradient of the stream after this layer to that before it. Without `need_input`, it
  // may give none.
  Tensor Backward(const Tensor& grad, const Pass& pass, Saved saved, bool need_input) const;

  const Linear& linear(Site site) const { return linears_[site]; }
  LayerState AllocateState(const StateSizes& sizes) const { return mixer_->AllocateState(sizes); }
  bool recordable() const { return mixer_->recordable() && mlp_->recordable(); }

 private:
  absl::Status LoadWeights(const ModelConfig& config, int64_t index, const WeightLoader& loader);

  const Kernels* kernels_ = nullptr;
  std::array<Weight, kLooseCount> loose_;
  std::array<Linear, kSiteCount> linears_;
  RmsNorm attention_norm_;
  RmsNorm mlp_norm_;
  std::shared_ptr<const Block> mixer_;
  std::shared_ptr<const Block> mlp_;
};

}  // namespace hone
