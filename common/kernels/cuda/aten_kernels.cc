#include "common/kernels/cuda/aten_kernels.h"

#include "common/kernels/cuda/library_attention.h"

namespace hone {
namespace {

bool FlashTakes(int64_t dim) { return dim % 8 == 0 && dim <= 256; }

}  // namespace

void AtenKernels::MatMul(const Tensor& a, const Tensor& b, const Tensor& out,
                         ProductMode mode) const {
  if (out.scalar_type() == a.scalar_type()) return ReferenceKernels::MatMul(a, b, out, mode);
  // Logits and weight gradients keep the fp32 sums of the tensor cores.
  Tensor result = out;
  at::addmm_out(result, out, a, b, at::kFloat, mode.accumulate ? 1 : 0, mode.scale);
}

const SpanAttention& AtenKernels::Library() const {
  return options_.attention == AttentionKind::kCudnn ? gpu::CudnnSpans() : gpu::FlashSpans();
}

std::unique_ptr<PackedAttention> AtenKernels::PlanPacked(std::span<const PackedSegment> segments,
                                                         const AttentionShape& shape) const {
  if (options_.attention == AttentionKind::kEager || !FlashTakes(shape.dim)) {
    return ReferenceKernels::PlanPacked(segments, shape);
  }
  return PlanPackedSpans(Library(), segments, shape.device);
}

std::unique_ptr<PagedAttention> AtenKernels::PlanPaged(std::span<const PagedGroup> groups,
                                                       const AttentionShape& shape) const {
  if (!FlashTakes(shape.dim)) return ReferenceKernels::PlanPaged(groups, shape);
  return PlanPagedSpans(gpu::FlashSpans(), groups, shape.device);
}

std::unique_ptr<PagedAttention> AtenKernels::PlanExtended(
    std::span<const PagedExtension> extensions, const AttentionShape& shape) const {
  if (!FlashTakes(shape.dim)) return ReferenceKernels::PlanExtended(extensions, shape);
  return PlanExtendedSpans(gpu::FlashSpans(), extensions, shape.device);
}

}  // namespace hone
