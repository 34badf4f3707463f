#include "common/kernels/reference/delta_inputs.h"

#include <cmath>

#include "common/kernels/reference/reference_kernels.h"

namespace hone {
namespace {

// b, and a with its bias.
std::array<Tensor, 2> GateInputs(const Tensor& input, const DeltaLayout& layout) {
  const std::vector<Tensor> both =
      input.slice(1, -2 * layout.value_heads).to(at::kFloat).chunk(2, 1);
  return {both[0], both[1] + layout.step_bias.value};
}

Tensor Rates(const DeltaLayout& layout) {
  return layout.decay_log.value.to(at::kFloat).exp().neg_();
}

// From [runs, tokens, heads, dim], each head serving several.
Tensor ToHeads(const Tensor& x, int64_t heads) {
  return x.transpose(1, 2)
      .unsqueeze(2)
      .expand({-1, -1, heads / x.size(2), -1, -1})
      .contiguous()
      .flatten(1, 2);
}

Tensor FromHeads(const Tensor& x, int64_t heads) {
  return (x.size(1) == heads ? x : x.unflatten(1, {heads, -1}).sum(2)).transpose(1, 2);
}

}  // namespace

DeltaGates GatesOf(const Tensor& input, const DeltaLayout& layout) {
  const auto [b, a] = GateInputs(input, layout);
  return {b.sigmoid(), at::softplus(a).mul_(Rates(layout))};
}

Tensor GatesBackward(const DeltaGates& grad, const Tensor& input, const DeltaLayout& layout) {
  const auto [b, a] = GateInputs(input, layout);
  const Tensor grad_step = grad.log_decay * Rates(layout);
  const Tensor grad_a = grad_step * a.sigmoid();
  if (layout.decay_log.grad.defined())
    layout.decay_log.grad.add_((grad_step * at::softplus(a)).sum(0));
  if (layout.step_bias.grad.defined()) layout.step_bias.grad.add_(grad_a.sum(0));
  return at::cat({at::sigmoid_backward(grad.beta, b.sigmoid()), grad_a}, 1);
}

DeltaHeads::DeltaHeads(const Tensor& window, const DeltaLayout& layout)
    : layout_(layout),
      window_(window.to(at::kFloat)),
      taps_(layout.convolution.value.squeeze(1).t().to(at::kFloat).contiguous()) {
  const int64_t tokens = window.size(1) - layout.history();
  mixed_ = window_.narrow(1, 0, tokens) * taps_[0];
  for (int64_t tap = 1; tap < taps_.size(0); ++tap) {
    mixed_.addcmul_(window_.narrow(1, tap, tokens), taps_[tap]);
  }
  const Tensor active = at::silu(mixed_);
  units_ = active.slice(2, 0, -layout.values()).unflatten(2, {-1, layout.key_dim});
  inverse_lengths_ = at::linalg_vector_norm(units_, 2, -1, /*keepdim=*/true)
                         .square_()
                         .add_(kDeltaEpsilon)
                         .rsqrt_();
  units_.mul_(inverse_lengths_);
  q = ToHeads(units_.slice(2, 0, layout.key_heads), layout.value_heads) / std::sqrt(layout.key_dim);
  k = ToHeads(units_.slice(2, layout.key_heads), layout.value_heads);
  v = active.slice(2, -layout.values()).unflatten(2, {-1, layout.value_dim}).transpose(1, 2);
}

Tensor DeltaHeads::Backward(const Tensor& grad_q, const Tensor& grad_k,
                            const Tensor& grad_v) const {
  const int64_t heads = layout_.key_heads;
  Tensor grad = at::empty_like(mixed_);
  const Tensor grad_units = grad.slice(2, 0, -layout_.values()).view_as(units_);
  grad_units.slice(2, 0, heads).copy_(FromHeads(grad_q, heads)).div_(std::sqrt(layout_.key_dim));
  grad_units.slice(2, heads).copy_(FromHeads(grad_k, heads));
  const Tensor along = (grad_units * units_).sum(-1, /*keepdim=*/true);
  grad_units.addcmul_(units_, along, -1).mul_(inverse_lengths_);
  grad.slice(2, -layout_.values())
      .unflatten(2, {-1, layout_.value_dim})
      .copy_(grad_v.transpose(1, 2));
  grad = at::silu_backward(grad, mixed_);

  const int64_t tokens = grad.size(1);
  const Tensor& grad_taps = layout_.convolution.grad;
  Tensor grad_window = at::zeros_like(window_);
  for (int64_t tap = 0; tap < taps_.size(0); ++tap) {
    grad_window.narrow(1, tap, tokens).addcmul_(grad, taps_[tap]);
    if (!grad_taps.defined()) continue;
    grad_taps.squeeze(1).select(1, tap).add_(
        (grad * window_.narrow(1, tap, tokens)).sum(at::IntArrayRef{0, 1}));
  }
  return grad_window;
}

Tensor ReferenceKernels::DeltaStep(const Tensor& input, const DeltaLayout& layout,
                                   const RecurrentState& state, const StateSlots& slots) const {
  const Tensor window = at::cat({state.history.index_select(0, slots.from),
                                 input.slice(1, 0, layout.channels()).unsqueeze(1)},
                                1);
  const DeltaHeads heads(window, layout);
  const DeltaGates gates = GatesOf(input, layout);
  const auto by_head = [](const Tensor& x) { return x.unsqueeze(-1).unsqueeze(-1); };
  const Tensor matrices =
      state.matrices.index_select(0, slots.from).mul_(by_head(gates.log_decay.exp()));
  matrices.addcmul_(heads.k.mT(), (heads.v - heads.k.matmul(matrices)) * by_head(gates.beta));
  state.matrices.index_copy_(0, slots.to, matrices);
  state.history.index_copy_(0, slots.to, window.slice(1, 1));
  return heads.q.matmul(matrices).squeeze(2).to(input.scalar_type());
}

}  // namespace hone
