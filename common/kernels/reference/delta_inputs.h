// What Gated DeltaNet makes of its input before the recurrence, and the way back. All is in fp32.
#pragma once

#include "common/kernels/kernels.h"

namespace hone {

// How strongly each token writes, and the log of what it leaves of the state: [tokens, heads].
struct DeltaGates {
  Tensor beta;
  Tensor log_decay;
};

DeltaGates GatesOf(const Tensor& input, const DeltaLayout& layout);
// Gives the gradient of b | a, and adds to those of the weights.
Tensor GatesBackward(const DeltaGates& grad, const Tensor& input, const DeltaLayout& layout);

// Of runs of equally many tokens. Each is [runs, value_heads, tokens, dim].
class DeltaHeads {
 public:
  // window: [runs, history + tokens, channels].
  DeltaHeads(const Tensor& window, const DeltaLayout& layout);

  // Gives the gradient of the window, and adds to that of the convolution.
  Tensor Backward(const Tensor& grad_q, const Tensor& grad_k, const Tensor& grad_v) const;

  Tensor q;
  Tensor k;
  Tensor v;

 private:
  const DeltaLayout& layout_;
  Tensor window_;
  Tensor taps_;   // [width, channels]
  Tensor mixed_;  // before SiLU
  Tensor units_;  // [runs, tokens, 2 * key_heads, key_dim]
  Tensor inverse_lengths_;
};

inline constexpr float kDeltaEpsilon = 1e-6F;

}  // namespace hone
