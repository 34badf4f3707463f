// ReferenceKernels' optimizer step.
#include "common/kernels/reference/moment_codes.h"
#include "common/kernels/reference/reference_kernels.h"

namespace hone {
namespace {

// [blocks, kMomentBlock], with zeros after the last value.
Tensor Decode(const Tensor& codes, const Tensor& absmax, const Tensor& table) {
  Tensor values = table[0].index_select(0, codes.to(at::kInt));
  const int64_t missing = absmax.numel() * kMomentBlock - codes.numel();
  if (missing > 0) values = at::constant_pad_nd(values, {0, missing});
  return values.view({-1, kMomentBlock}).mul_(absmax.unsqueeze(1));
}

void Encode(const Tensor& blocks, const Tensor& table, const Tensor& codes, const Tensor& absmax) {
  absmax.copy_(blocks.abs().amax(1));
  blocks.mul_(absmax.clamp_min(kLeastAbsmax).reciprocal_().unsqueeze(1));
  codes.copy_(
      at::bucketize(blocks.view(-1).narrow(0, 0, codes.numel()), table[1], /*out_int32=*/true));
}

}  // namespace

double ReferenceKernels::SumOfSquares(std::span<const Tensor> buffers) const {
  std::vector<Tensor> pieces;
  for (const Tensor& buffer : buffers) {
    for (Tensor& piece : buffer.split(buffer.is_cpu() ? kValuesPerNorm : buffer.numel())) {
      pieces.push_back(std::move(piece));
    }
  }
  return at::stack(at::_foreach_norm(pieces)).to(at::kDouble).square().sum().item<double>();
}

void ReferenceKernels::AdamW(const AdamWState& state, const AdamWStep& step) const {
  if (step.grad_scale != 1) state.grad.mul_(step.grad_scale);
  at::_fused_adamw_(state.master, state.grad, state.first_moment, state.second_moment,
                    /*max_exp_avg_sqs=*/{}, at::full({}, step.step, state.master.options()),
                    step.lr, step.beta1, step.beta2, step.weight_decay, step.epsilon,
                    /*amsgrad=*/false,
                    /*maximize=*/false);
  state.value.copy_(state.master);
  state.grad.zero_();
}

void ReferenceKernels::AdamW8Bit(const AdamWState& state, const MomentScales& scales,
                                 const AdamWStep& step) const {
  const Tensor first = Decode(state.first_moment, scales.first_absmax, scales.tables[0]);
  const Tensor second = Decode(state.second_moment, scales.second_absmax, scales.tables[1]);
  const auto flat = [&](const Tensor& x) { return x.view(-1).narrow(0, 0, state.master.numel()); };
  AdamW({state.master, state.grad, flat(first), flat(second), state.value}, step);
  Encode(first, scales.tables[0], state.first_moment, scales.first_absmax);
  Encode(second, scales.tables[1], state.second_moment, scales.second_absmax);
}

}  // namespace hone
