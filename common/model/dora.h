// DoRA's part of one fused linear layer: each adapted row of W + scale * B * A is given a trained
// length. As in PEFT, the row's own length counts as a constant in the backward pass.
#pragma once

#include <memory>
#include <vector>

#include "common/kernels/kernels.h"

namespace hone {

class Dora {
 public:
  struct Module {
    int64_t first_output = 0;
    Tensor b;          // [outputs, rank]
    Weight magnitude;  // [outputs]
  };

  // a: [modules * rank, inputs].
  Dora(Tensor a, std::vector<Module> modules, float scale, int64_t outputs);

  // Call it once, and then Refresh whenever the weights have changed.
  void Attach(std::shared_ptr<const Matrix> base) { base_ = std::move(base); }
  void Refresh() const;
  // Sets each magnitude to its row's length, so that DoRA changes nothing yet.
  void ResetMagnitudes() const;

  // These take [tokens, outputs]. `unscaled` is the layer's output before the gain and the bias.
  Tensor Scale(const Tensor& unscaled) const;
  // Adds to the magnitudes' gradients, and returns the gradient of `unscaled`.
  Tensor Backward(const Tensor& grad, const Tensor& unscaled) const;

 private:
  Tensor a_;
  std::vector<Module> modules_;
  float scale_;
  std::shared_ptr<const Matrix> base_;
  // Each is [outputs], fp32, and is updated in place for the sake of recorded steps.
  mutable Tensor base_squares_;  // from the first Refresh on
  Tensor lengths_;
  Tensor gain_;  // 1 where a module is not adapted
};

}  // namespace hone
