// Every kernel in plain ATen, with fp32 arithmetic inside: the statement that the others match.
#pragma once

#include "common/kernels/kernels.h"

namespace hone {

// A CPU's fp32 sum of more squares than this loses digits.
inline constexpr int64_t kValuesPerNorm = 1 << 16;

// In fp32.
Tensor WholeOutput(const Projected& projected);
// What a norm multiplies by. With an offset it is in fp32.
Tensor GainOf(const RmsNorm& norm);

class ReferenceKernels : public Kernels {
 public:
  void MatMul(const Tensor& a, const Tensor& b, const Tensor& out, ProductMode mode) const override;
  std::unique_ptr<Matrix> ViewMatrix(Tensor weight) const override;
  std::unique_ptr<Matrix> FreezeMatrix(Tensor weight) const override;
  std::unique_ptr<Matrix> LayerMatrix(Tensor weight, bool frozen) const override;
  std::unique_ptr<GroupedMatrix> GroupMatrices(Tensor weights, GroupedUse use) const override;
  Nf4Weight Quantize(const Tensor& weight) const override;
  std::unique_ptr<Matrix> QuantizedMatrix(std::span<const Nf4Weight> modules,
                                          at::ScalarType type) const override;
  bool FinishesProjections(int64_t /*rank*/) const override { return false; }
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
  std::unique_ptr<ReplayableAttention> ReservePaged(int32_t rows, int32_t pages,
                                                    const AttentionShape& shape) const override;
  std::unique_ptr<Recorder> NewRecorder() const override { return nullptr; }
  Qkv SplitAndStoreQkv(const Projected& fused, const HeadLayout& layout, const Rotation& rotation,
                       const Tensor& slots, const KvPages& cache) const override;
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
  void AdamW(const AdamWState& state, const AdamWStep& step) const override;
  void AdamW8Bit(const AdamWState& state, const MomentScales& scales,
                 const AdamWStep& step) const override;
};

}  // namespace hone
