// One pre-norm layer: grouped-query attention, then a SwiGLU MLP.
#pragma once

#include <array>

#include "common/model/linear.h"
#include "common/model/pass.h"

namespace hone {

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
  };

  static std::vector<Stack> Stacks(const ModelConfig& config, int64_t index);
  static absl::StatusOr<DecoderLayer> Load(const ModelConfig& config, int64_t index,
                                           const WeightLoader& loader);

  Stream Forward(const Stream& in, const Pass& pass, Saved& saved) const;
  // From the gradient of the stream after this layer to that before it, if `need_input` is set.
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
