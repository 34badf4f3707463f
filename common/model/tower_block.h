// One block of a vision tower, or the merger that ends it, on one image's patches.
#pragma once

#include <array>

#include "common/model/linear.h"

namespace hone {

class TowerBlock {
 public:
  struct Call {
    const Rotation& rotation;
    const Adapter* adapter = nullptr;
  };

  // It is loaded over itself with `loader.replacements`.
  absl::Status Load(const ModelConfig& config, int64_t block, const WeightLoader& loader);

  const Linear& linear(Site site) const { return linears_[site]; }
  bool trained() const { return trained_; }

  // x: [patches, hidden]. The merger gives a row of the language model's width for each token.
  Tensor Forward(const Tensor& x, const Call& call) const;
  // It computes the forward pass again.
  Tensor Backward(const Tensor& grad, const Tensor& x, const Call& call) const;

 private:
  class Work;

  const Kernels* kernels_ = nullptr;
  int64_t heads_ = 0;
  int64_t merged_ = 0;  // patches in a token, for the merger alone
  bool trained_ = false;
  std::array<Weight, 4> norms_;  // the weight and the bias of each
  std::array<Linear, kSiteCount> linears_;
};

}  // namespace hone
