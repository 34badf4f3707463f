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
    Tensor fused_qkv;
    Qkv qkv;
    Attended attended;
    Tensor before_mlp;
    Tensor gate_up;
  };

  static absl::StatusOr<DecoderLayer> Load(const ModelConfig& config, int64_t index,
                                           const WeightLoader& loader);
  // The values in Saved for each token.
  static int64_t SavedValuesPerToken(const ModelConfig& config);

  Stream Forward(const Stream& in, const Pass& pass, Saved& saved) const;
  // From the gradient of the stream after this layer to that before it, if `need_input` is set.
  Tensor Backward(const Tensor& grad, const Pass& pass, const Saved& saved, bool need_input) const;

  LayerState AllocateState(int64_t pages) const;
  int64_t StateBytesPerPage() const;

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
