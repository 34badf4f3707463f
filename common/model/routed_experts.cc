#include "common/model/routed_experts.h"

#include "common/base/status.h"

namespace hone {
namespace {

constexpr int kFirst = 0;
constexpr int kLast = 1;

// The weights are in fp32, and the rows keep their own type.
Tensor Weighted(const Tensor& rows, const Tensor& weights) {
  Tensor out = at::empty_like(rows);
  return at::mul_out(out, rows, weights);
}

}  // namespace

absl::StatusOr<RoutedExperts> RoutedExperts::Load(const BlockParts& parts,
                                                  const RoutedExperts* base) {
  const WeightLoader& loader = parts.loader;
  RoutedExperts experts = base != nullptr ? *base : RoutedExperts();
  experts.kernels_ = loader.backend.kernels;
  experts.grouped_ = parts.config.experts->grouped;
  const std::array<Stack, 2> stacks = ExpertStacks(parts.config, parts.layer);
  // Each has a buffer of its own, so that a rank's shard of it is a run of experts.
  for (const int stack : {kFirst, kLast}) {
    HONE_ASSIGN_OR_RETURN(const std::vector<Weight> loaded,
                          loader.LoadLayer({&stacks[stack], 1}, parts.layer));
    const Weight& weight = loaded.front();
    if (!weight.value.defined()) continue;
    experts.count_ = weight.value.size(0);
    experts.stacks_[stack] = {
        experts.kernels_->GroupMatrices(weight.value, {experts.grouped_, loader.IsFixed(weight)}),
        weight.grad};
  }
  return experts;
}

Tensor RoutedExperts::Project(int stack, const Tensor& x, const Call& call) const {
  Tensor y = stacks_[stack].matrix->Times(x, call.route.groups(), /*transposed=*/false);
  if (!call.lora.empty()) call.lora[stack].Forward(x, call.route, grouped_, y);
  return y;
}

Tensor RoutedExperts::Back(int stack, const Tensor& grad, const Tensor& x, const Call& call) const {
  const auto& [matrix, sum] = stacks_[stack];
  if (sum.defined()) matrix->AddGradient(grad, x, call.route.groups(), sum);
  Tensor grad_x = matrix->Times(grad, call.route.groups(), /*transposed=*/true);
  if (!call.lora.empty()) call.lora[stack].Backward(grad, x, call.route, grouped_, grad_x);
  return grad_x;
}

Tensor RoutedExperts::Forward(const Call& call, Tensor& gate_up) const {
  if (call.rows.size(0) == 0) return call.rows;
  gate_up = Project(kFirst, call.rows, call);
  return Project(kLast, Weighted(kernels_->SwiGlu({gate_up}), call.weights), call);
}

RoutedExperts::Gradients RoutedExperts::Backward(const Tensor& grad, const Call& call,
                                                 Tensor gate_up) const {
  if (call.rows.size(0) == 0) return {call.rows, call.weights};
  if (!gate_up.defined()) gate_up = Project(kFirst, call.rows, call);
  const Tensor inner = kernels_->SwiGlu({gate_up});
  const Tensor grad_weighted = Back(kLast, grad, Weighted(inner, call.weights), call);
  const Tensor grad_gate_up =
      kernels_->SwiGluBackward(Weighted(grad_weighted, call.weights), {gate_up});
  return {Back(kFirst, grad_gate_up.contiguous(), call.rows, call),
          (grad_weighted * inner).sum(1, /*keepdim=*/true, at::kFloat)};
}

}  // namespace hone
