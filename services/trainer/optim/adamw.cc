#include "services/trainer/optim/adamw.h"

#include <cmath>

namespace hone {
namespace {

constexpr double kEpsilon = 1e-8;

}  // namespace

AdamW::AdamW(const v1::OptimSpec& spec, const Kernels& kernels,
             const std::vector<FlatParameters>& layers)
    : spec_(spec), kernels_(kernels) {
  for (const FlatParameters& layer : layers) {
    if (layer.master.numel() == 0) continue;
    layers_.push_back({layer.master, layer.grad, at::zeros_like(layer.master),
                       at::zeros_like(layer.master), layer.value});
    grads_.push_back(layer.grad);
  }
}

double AdamW::Step() {
  const double norm = std::sqrt(kernels_.SumOfSquares(grads_));
  if (!std::isfinite(norm)) {
    at::_foreach_zero_(grads_);
    return norm;
  }
  const double clip = spec_.max_norm() > 0 ? std::min(1.0, spec_.max_norm() / (norm + 1e-6)) : 1;
  const AdamWStep step = {
      ++steps_, spec_.lr(), spec_.betas1(), spec_.betas2(), spec_.weight_decay(), kEpsilon, clip};
  for (const AdamWState& layer : layers_) kernels_.AdamW(layer, step);
  return norm;
}

}  // namespace hone
