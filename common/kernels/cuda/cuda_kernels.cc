#include "common/kernels/cuda/cuda_kernels.h"

#include "common/kernels/reference/span_attention.h"

namespace hone {
namespace {

class FlashAttention : public SpanAttention {
 public:
  Attended Forward(const Qkv& in, const SpanPairs& pairs) const override {
    const auto result = at::_flash_attention_forward(
        in.q, in.k, in.v, pairs.queries.device_offsets, pairs.keys.device_offsets,
        pairs.queries.longest, pairs.keys.longest, /*dropout_p=*/0, pairs.causal,
        /*return_debug_mask=*/false);
    return {std::get<0>(result), std::get<1>(result)};
  }

  Qkv Backward(const Tensor& grad, const Qkv& in, const Attended& merged,
               const SpanPairs& pairs) const override {
    const Tensor unused_rng = at::empty({2}, grad.options().dtype(at::kUInt64));
    const auto [q, k, v] = at::_flash_attention_backward(
        grad, in.q, in.k, in.v, merged.out, merged.lse.contiguous(), pairs.queries.device_offsets,
        pairs.keys.device_offsets, pairs.queries.longest, pairs.keys.longest, /*dropout_p=*/0,
        pairs.causal, unused_rng, unused_rng);
    return {q, k, v};
  }
};

const FlashAttention kFlashAttention;

}  // namespace

void CudaKernels::MatMul(const Tensor& a, const Tensor& b, const Tensor& out,
                         ProductMode mode) const {
  if (out.scalar_type() == a.scalar_type()) return ReferenceKernels::MatMul(a, b, out, mode);
  // Logits and weight gradients keep the fp32 sums of the tensor cores.
  Tensor result = out;
  at::addmm_out(result, out, a, b, at::kFloat, mode.accumulate ? 1 : 0, mode.scale);
}

std::unique_ptr<PackedAttention> CudaKernels::PlanPacked(std::span<const PackedSegment> segments,
                                                         at::Device device) const {
  return PlanPackedSpans(kFlashAttention, segments, device);
}

std::unique_ptr<PagedAttention> CudaKernels::PlanPaged(std::span<const PagedGroup> groups,
                                                       at::Device device) const {
  return PlanPagedSpans(kFlashAttention, groups, device);
}

}  // namespace hone
