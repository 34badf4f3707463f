// The bf16 kernels for a GPU: cuBLAS products and ATen's variable-length flash attention.
#pragma once

#include "common/kernels/reference/reference_kernels.h"

namespace hone {

class CudaKernels : public ReferenceKernels {
 public:
  void MatMul(const Tensor& a, const Tensor& b, const Tensor& out, ProductMode mode) const override;
  std::unique_ptr<PackedAttention> PlanPacked(std::span<const PackedSegment> segments,
                                              at::Device device) const override;
  std::unique_ptr<PagedAttention> PlanPaged(std::span<const PagedGroup> groups,
                                            at::Device device) const override;
};

}  // namespace hone
