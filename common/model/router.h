// Chooses each token's experts, and weights them.
#pragma once

#include "common/model/block.h"

namespace hone {

class Router {
 public:
  Router(const BlockParts& parts, const ExpertsConfig& config);

  // [tokens, experts], fp32.
  Tensor Scores(const Tensor& x) const;
  // [tokens, active], int64. It follows and fills in the pass's ExpertRouting.
  Tensor Choose(const Tensor& scores, const ExpertRouting& routing) const;
  // Whoever chose, these are the router's own scores, so that it learns.
  Tensor Weights(const Tensor& scores, const Tensor& chosen) const;
  // Adds to `grad_x`, and to the router's own gradient.
  void Backward(const Tensor& grad_weights, const Tensor& x, const Tensor& chosen,
                const Tensor& grad_x) const;

 private:
  Tensor Best(const Tensor& scores) const;

  const Kernels& kernels_;
  const ExpertsConfig config_;
  const int64_t index_;  // among the layers with experts
  const Weight weight_;
  const Tensor bias_;
};

}  // namespace hone
