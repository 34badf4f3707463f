#include "services/trainer/optim/adamw.h"

#include <cmath>

namespace hone {
namespace {

constexpr double kEpsilon = 1e-8;

// ATen's fp32 norm drifts on a CPU over millions of values, so pieces are joined in double.
double GlobalNorm(const std::vector<Tensor>& grads) {
  std::vector<Tensor> pieces;
  for (const Tensor& grad : grads) {
    for (Tensor& piece : grad.split(grad.is_cpu() ? 1 << 16 : grad.numel())) {
      pieces.push_back(std::move(piece));
    }
  }
  return at::stack(at::_foreach_norm(pieces)).to(at::kDouble).norm().item<double>();
}

}  // namespace

AdamW::AdamW(const v1::OptimSpec& spec, const std::vector<FlatParameters>& layers)
    : spec_(spec), steps_(at::zeros({}, layers.front().master.options())) {
  for (const FlatParameters& layer : layers) {
    masters_.push_back(layer.master);
    grads_.push_back(layer.grad);
    values_.push_back(layer.value);
    first_moments_.push_back(at::zeros_like(layer.master));
    second_moments_.push_back(at::zeros_like(layer.master));
  }
}

double AdamW::Step() {
  const double norm = GlobalNorm(grads_);
  if (std::isfinite(norm)) {
    const double clip = spec_.max_norm() / (norm + 1e-6);
    if (spec_.max_norm() > 0 && clip < 1) at::_foreach_mul_(grads_, clip);
    steps_.add_(1);
    at::_fused_adamw_(masters_, grads_, first_moments_, second_moments_, /*max_exp_avg_sqs=*/{},
                      std::vector(masters_.size(), steps_), spec_.lr(), spec_.betas1(),
                      spec_.betas2(), spec_.weight_decay(), kEpsilon, /*amsgrad=*/false,
                      /*maximize=*/false);
    if (!values_.front().is_same(masters_.front())) at::_foreach_copy_(values_, masters_);
  }
  at::_foreach_zero_(grads_);
  return norm;
}

}  // namespace hone
