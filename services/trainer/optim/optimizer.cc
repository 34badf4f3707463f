#include "services/trainer/optim/optimizer.h"

#include <cmath>

namespace hone {
namespace {

constexpr double kEpsilon = 1e-8;

}  // namespace

Optimizer::Optimizer(const v1::RunSpec& spec, const Backend& backend, const Parameters& parameters)
    : spec_(spec.optim()), kernels_(*backend.kernels) {
  for (const FlatParameters& layer : parameters.layers) {
    if (layer.master.numel() == 0) continue;
    layers_.push_back({layer.master, layer.grad, at::zeros_like(layer.master),
                       at::zeros_like(layer.master), layer.value});
    grads_.push_back(layer.grad);
    for (const FlatTensor& tensor : layer.tensors) {
      const int64_t size = c10::multiply_integers(tensor.shape);
      state_[tensor.name + ".exp_avg"] = layers_.back().first_moment.narrow(0, tensor.offset, size);
      state_[tensor.name + ".exp_avg_sq"] =
          layers_.back().second_moment.narrow(0, tensor.offset, size);
    }
  }
}

double Optimizer::Step(double lr) {
  const double norm = std::sqrt(kernels_.SumOfSquares(grads_));
  if (!std::isfinite(norm)) {
    at::_foreach_zero_(grads_);
    return norm;
  }
  const double clip = spec_.max_norm() > 0 ? std::min(1.0, spec_.max_norm() / (norm + 1e-6)) : 1;
  const AdamWStep step = {++*steps_.data_ptr<int64_t>(),
                          lr,
                          spec_.betas1(),
                          spec_.betas2(),
                          spec_.weight_decay(),
                          kEpsilon,
                          clip};
  for (const AdamWState& layer : layers_) kernels_.AdamW(layer, step);
  return norm;
}

}  // namespace hone
