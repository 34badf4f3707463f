// The bf16 kernels that LibTorch ships for a GPU: cuBLAS, and flash or cuDNN attention.
#pragma once

#include "common/kernels/kernel_options.h"
#include "common/kernels/reference/reference_kernels.h"
#include "common/kernels/reference/span_attention.h"

namespace hone {

class AtenKernels : public ReferenceKernels {
 public:
  explicit AtenKernels(const KernelOptions& options) : options_(options) {}

  void MatMul(const Tensor& a, const Tensor& b, const Tensor& out, ProductMode mode) const override;
  std::unique_ptr<GroupedMatrix> GroupMatrices(Tensor weights, GroupedUse use) const override;
  std::unique_ptr<PackedAttention> PlanPacked(std::span<const PackedSegment> segments,
                                              const AttentionShape& shape) const override;
  std::unique_ptr<PagedAttention> PlanPaged(std::span<const PagedGroup> groups,
                                            const AttentionShape& shape) const override;
  std::unique_ptr<PagedAttention> PlanExtended(std::span<const PagedExtension> extensions,
                                               const AttentionShape& shape) const override;

 protected:
  // The library's attention that `options_` asks for.
  virtual const SpanAttention& Library() const;

  const KernelOptions options_;
};

}  // namespace hone
