// The tuned fp32 kernels for a CPU. products.cc, grouped.cc, blocks.cc, delta_step.cc, logits.cc
// and optimizer.cc define them.
#pragma once

#include <ATen/Parallel.h>

#include "common/kernels/reference/reference_kernels.h"

namespace hone {

class CpuKernels : public ReferenceKernels {
 public:
  void MatMul(const Tensor& a, const Tensor& b, const Tensor& out, ProductMode mode) const override;
  std::unique_ptr<Matrix> FreezeMatrix(Tensor weight) const override;
  std::unique_ptr<GroupedMatrix> GroupMatrices(Tensor weights, GroupedUse use) const override;
  Nf4Weight Quantize(const Tensor& weight) const override;
  std::unique_ptr<Matrix> QuantizedMatrix(std::span<const Nf4Weight> modules,
                                          at::ScalarType type) const override;
  Normed AddRmsNorm(const Tensor& residual, const Projected& delta,
                    const RmsNorm& norm) const override;
  Tensor AddRmsNormBackward(const Tensor& grad_normed, const Tensor& grad_sum, const Tensor& sum,
                            const RmsNorm& norm) const override;
  Qkv SplitQkv(const Projected& fused, const HeadLayout& layout,
               const Rotation& rotation) const override;
  Tensor SplitQkvBackward(const Qkv& grad, const Projected& fused, const HeadLayout& layout,
                          const Rotation& rotation) const override;
  Tensor SwiGlu(const Projected& gate_up) const override;
  Tensor SwiGluBackward(const Tensor& grad, const Projected& gate_up) const override;
  std::unique_ptr<PackedAttention> PlanPacked(std::span<const PackedSegment> segments,
                                              const AttentionShape& shape) const override;
  std::unique_ptr<PagedAttention> PlanPaged(std::span<const PagedGroup> groups,
                                            const AttentionShape& shape) const override;
  std::unique_ptr<PagedAttention> PlanExtended(std::span<const PagedExtension> extensions,
                                               const AttentionShape& shape) const override;
  void StoreKv(const Qkv& in, const Tensor& slots, const KvPages& cache) const override;
  Tensor DeltaStep(const Tensor& input, const DeltaLayout& layout, const RecurrentState& state,
                   const StateSlots& slots) const override;
  TokenScores ScoreTokens(const Tensor& logits, const Tensor& targets, float temperature,
                          std::optional<at::ScalarType> slope_type) const override;
  SampledTokens Sample(const Tensor& logits, const Tensor& temperatures,
                       const Tensor& uniforms) const override;
  void SampleNarrowly(const Tensor& logits, std::span<const NarrowDraw> draws,
                      const SampledTokens& sampled) const override;
  double SumOfSquares(std::span<const Tensor> buffers) const override;
  void AdamW8Bit(const AdamWState& state, const MomentScales& scales,
                 const AdamWStep& step) const override;
};

namespace cpu {

// The first value of x[row], or null if x is undefined.
inline float* Row(const Tensor& x, int64_t row = 0) {
  return x.defined() ? static_cast<float*>(x.data_ptr()) + row * x.stride(0) : nullptr;
}

// Calls body(row), on all threads if the rows hold enough values to be worth it.
template <typename Body>
void ForEachRow(const Tensor& x, const Body& body) {
  constexpr int64_t kValuesPerTask = 16384;
  const int64_t grain = kValuesPerTask * x.size(0) / std::max<int64_t>(x.numel(), 1);
  at::parallel_for(0, x.size(0), grain, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

}  // namespace cpu
}  // namespace hone
