// The bf16 kernels for a GPU: cuBLAS for products, and device/ for everything between them.
//
// A shape that device/ has no kernel for takes ATen's. products.cc, nf4.cc, blocks.cc,
// attention.cc, delta_step.cc, logits.cc, optimizer.cc and recorder.cc define the methods.
#pragma once

#include "common/kernels/cuda/aten_kernels.h"

namespace hone {

class CudaKernels : public AtenKernels {
 public:
  explicit CudaKernels(const KernelOptions& options);

  std::unique_ptr<Matrix> LayerMatrix(Tensor weight, bool frozen) const override;
  std::unique_ptr<Matrix> QuantizedMatrix(std::span<const Nf4Weight> modules,
                                          at::ScalarType type) const override;
  bool FinishesProjections(int64_t rank) const override { return rank % 8 == 0; }
  Normed AddRmsNorm(const Tensor& residual, const Projected& delta,
                    const RmsNorm& norm) const override;
  Tensor AddRmsNormBackward(const Tensor& grad_normed, const Tensor& grad_sum, const Tensor& sum,
                            const RmsNorm& norm) const override;
  Qkv SplitQkv(const Projected& fused, const HeadLayout& layout,
               const Rotation& rotation) const override;
  Qkv SplitAndStoreQkv(const Projected& fused, const HeadLayout& layout, const Rotation& rotation,
                       const Tensor& slots, const KvPages& cache) const override;
  Tensor SplitQkvBackward(const Qkv& grad, const Projected& fused, const HeadLayout& layout,
                          const Rotation& rotation) const override;
  Tensor SwiGlu(const Projected& gate_up) const override;
  Tensor SwiGluBackward(const Tensor& grad, const Projected& gate_up) const override;
  std::unique_ptr<PackedAttention> PlanPacked(std::span<const PackedSegment> segments,
                                              const AttentionShape& shape) const override;
  std::unique_ptr<PagedAttention> PlanPaged(std::span<const PagedGroup> groups,
                                            const AttentionShape& shape) const override;
  std::unique_ptr<ReplayableAttention> ReservePaged(int32_t rows, int32_t pages,
                                                    const AttentionShape& shape) const override;
  std::unique_ptr<Recorder> NewRecorder() const override;
  Tensor DeltaStep(const Tensor& input, const DeltaLayout& layout, const RecurrentState& state,
                   const StateSlots& slots) const override;
  TokenScores ScoreTokens(const Tensor& logits, const Tensor& targets, float temperature,
                          std::optional<at::ScalarType> slope_type) const override;
  SampledTokens Sample(const Tensor& logits, const Tensor& temperatures,
                       const Tensor& uniforms) const override;
  double SumOfSquares(std::span<const Tensor> buffers) const override;
  void AdamW(const AdamWState& state, const AdamWStep& step) const override;
  void AdamW8Bit(const AdamWState& state, const MomentScales& scales,
                 const AdamWStep& step) const override;

 private:
  const SpanAttention& Library() const override;
  // Shaped as `like`, with room after each row for an adapter's columns.
  Tensor NewGradient(const Tensor& like) const;

  int64_t adapter_room_;  // in rows of a matrix, and in columns of a gradient
};

}  // namespace hone
