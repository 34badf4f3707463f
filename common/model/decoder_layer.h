// One pre-norm layer: grouped-query attention, then a SwiGLU MLP.
#pragma once

#include <array>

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
};

class DecoderLayer {
 public:
  // What Backward needs from Forward.
  struct Saved {
    std::array<Linear::Saved, kSiteCount> linears;
    Tensor before_attention;
    Projected fused_qkv;
    Qkv qkv;
    Attended attended;
    Tensor before_mlp;
    Projected gate_up;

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
  Tensor Backward(const Tensor& grad, const Pass& pass, const Saved& saved, bool need_input) const;

  const Linear& linear(Site site) const { return linears_[site]; }
  LayerState AllocateState(int64_t pages, bool fp8) const;

 private:
  Tensor Attend(const Pass& pass, Saved& saved) const;

  Backend backend_;
  int64_t index_ = 0;
  RmsNorm attention_norm_;
  RmsNorm mlp_norm_;
  HeadLayout heads_;
  std::array<Linear, kSiteCount> linears_;
};

}  // namespace hone
