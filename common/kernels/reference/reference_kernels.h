// Every kernel in plain ATen, with fp32 arithmetic inside: the statement that the others match.
#pragma once

#include "common/kernels/kernels.h"

namespace hone {

class ReferenceKernels : public Kernels {
 public:
  void MatMul(const Tensor& a, const Tensor& b, const Tensor& out, ProductMode mode) const override;
  std::unique_ptr<Matrix> ViewMatrix(Tensor weight) const override;
  std::unique_ptr<Matrix> FreezeMatrix(Tensor weight) const override;
  Normed AddRmsNorm(const Tensor& residual, const Tensor& delta,
                    const RmsNorm& norm) const override;
  Tensor AddRmsNormBackward(const Tensor& grad_normed, const Tensor& grad_sum, const Tensor& sum,
                            const RmsNorm& norm) const override;
  Qkv SplitQkv(const Tensor& fused, const HeadLayout& layout,
               const Rotation& rotation) const override;
  Tensor SplitQkvBackward(const Qkv& grad, const Tensor& fused, const HeadLayout& layout,
                          const Rotation& rotation) const override;
  Tensor SwiGlu(const Tensor& gate_up) const override;
  Tensor SwiGluBackward(const Tensor& grad, const Tensor& gate_up) const override;
  std::unique_ptr<PackedAttention> PlanPacked(std::span<const PackedSegment> segments,
                                              at::Device device) const override;
  std::unique_ptr<PagedAttention> PlanPaged(std::span<const PagedGroup> groups,
                                            at::Device device) const override;
  void StoreKv(const Qkv& in, const Tensor& slots, const KvPages& cache) const override;
  TokenScores ScoreTokens(const Tensor& logits, const Tensor& targets,
                          float temperature) const override;
  Tensor ScoreTokensBackward(const Tensor& grad, const Tensor& logits, const Tensor& targets,
                             const Tensor& lse, float temperature,
                             at::ScalarType dtype) const override;
  SampledTokens Sample(const Tensor& logits, const Tensor& temperatures,
                       const Tensor& uniforms) const override;
};

}  // namespace hone
