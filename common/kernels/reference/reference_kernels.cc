#include "common/kernels/reference/reference_kernels.h"

#include "common/kernels/reference/dense_matrix.h"
#include "common/kernels/reference/looped_matrix.h"
#include "common/kernels/reference/nf4_matrix.h"
#include "common/kernels/reference/span_attention.h"

namespace hone {
namespace {

const SpanAttention kPlainAttention;

Tensor InverseRms(const Tensor& x, float epsilon) {
  return at::rsqrt(x.square().mean(-1, /*keepdim=*/true) + epsilon);
}

// These four take and give fp32.
Tensor Norm(const Tensor& x, const RmsNorm& norm) {
  if (!norm.weight.value.defined()) return x;
  return x * InverseRms(x, norm.epsilon) * GainOf(norm);
}

Tensor NormBackward(const Tensor& grad, const Tensor& x, const RmsNorm& norm) {
  if (!norm.weight.value.defined()) return grad;
  const Tensor inverse = InverseRms(x, norm.epsilon);
  const Tensor unit = x * inverse;
  if (norm.weight.grad.defined()) norm.weight.grad.add_((grad * unit).flatten(0, -2).sum(0));
  const Tensor scaled = grad * GainOf(norm);
  return inverse * (scaled - unit * (scaled * unit).mean(-1, /*keepdim=*/true));
}

Tensor Rotate(const Tensor& x, const Rotation& rotation) {
  const Tensor cos = rotation.cos.unsqueeze(1);
  const Tensor sin = rotation.sin.unsqueeze(1);
  const int64_t pairs = cos.size(-1);
  const std::vector<Tensor> part = x.split_with_sizes({pairs, pairs, x.size(-1) - 2 * pairs}, -1);
  return at::cat({part[0] * cos - part[1] * sin, part[1] * cos + part[0] * sin, part[2]}, -1);
}

Tensor RotateBackward(const Tensor& grad, const Rotation& rotation) {
  return Rotate(grad, {rotation.cos, -rotation.sin});
}

Qkv Split(const Tensor& fused, const HeadLayout& layout) {
  const std::vector<Tensor> parts =
      fused.unflatten(1, {-1, layout.dim})
          .split_with_sizes({layout.heads * (1 + layout.gated), layout.kv_heads, layout.kv_heads},
                            1);
  if (!layout.gated) return {parts[0], parts[1], parts[2]};
  const Tensor pairs = parts[0].unflatten(1, {layout.heads, 2});
  return {pairs.select(2, 0), parts[1], parts[2], pairs.select(2, 1)};
}

}  // namespace

Tensor GainOf(const RmsNorm& norm) {
  const Tensor& weight = norm.weight.value;
  return norm.offset == 0 || !weight.defined() ? weight : weight.to(at::kFloat) + norm.offset;
}

Tensor WholeOutput(const Projected& projected) {
  const bool pending = projected.bias.defined() || !projected.modules.empty();
  Tensor sum = projected.value.to(at::kFloat, /*non_blocking=*/false, /*copy=*/pending);
  if (projected.bias.defined()) sum.add_(projected.bias);
  int64_t first_rank = 0;
  for (const auto& [first_output, b] : projected.modules) {
    sum.narrow(1, first_output, b.size(0))
        .addmm_(projected.low_rank.narrow(1, first_rank, b.size(1)).to(at::kFloat),
                b.t().to(at::kFloat), 1, projected.scale);
    first_rank += b.size(1);
  }
  return sum;
}

void ReferenceKernels::MatMul(const Tensor& a, const Tensor& b, const Tensor& out,
                              ProductMode mode) const {
  const at::ScalarType dtype = out.scalar_type();
  out.addmm_(a.to(dtype), b.to(dtype), mode.accumulate ? 1 : 0, mode.scale);
}

std::unique_ptr<Matrix> ReferenceKernels::ViewMatrix(Tensor weight) const {
  return std::make_unique<DenseMatrix>(*this, std::move(weight));
}

std::unique_ptr<Matrix> ReferenceKernels::FreezeMatrix(Tensor weight) const {
  return ViewMatrix(std::move(weight));
}

std::unique_ptr<Matrix> ReferenceKernels::LayerMatrix(Tensor weight, bool frozen) const {
  return frozen ? FreezeMatrix(std::move(weight)) : ViewMatrix(std::move(weight));
}

std::unique_ptr<GroupedMatrix> ReferenceKernels::GroupMatrices(Tensor weights,
                                                               GroupedUse use) const {
  return std::make_unique<LoopedMatrix>(*this, weights, use);
}

Nf4Weight ReferenceKernels::Quantize(const Tensor& weight) const {
  return NestScales(QuantizeBlocks(weight));
}

std::unique_ptr<Matrix> ReferenceKernels::QuantizedMatrix(std::span<const Nf4Weight> modules,
                                                          at::ScalarType type) const {
  return std::make_unique<Nf4Matrix>(*this, modules, type);
}

Normed ReferenceKernels::AddRmsNorm(const Tensor& residual, const Projected& delta,
                                    const RmsNorm& norm) const {
  const Tensor sum =
      delta.value.defined() ? (residual + WholeOutput(delta)).to(residual.scalar_type()) : residual;
  return {sum, Norm(sum.to(at::kFloat), norm).to(sum.scalar_type())};
}

Tensor ReferenceKernels::AddRmsNormBackward(const Tensor& grad_normed, const Tensor& grad_sum,
                                            const Tensor& sum, const RmsNorm& norm) const {
  const Tensor grad = NormBackward(grad_normed.to(at::kFloat), sum.to(at::kFloat), norm);
  return (grad_sum.defined() ? grad + grad_sum : grad).to(sum.scalar_type());
}

Qkv ReferenceKernels::SplitQkv(const Projected& fused, const HeadLayout& layout,
                               const Rotation& rotation) const {
  const auto place = [&](const Tensor& x, const RmsNorm& norm) {
    return Rotate(Norm(x, norm), rotation).to(fused.value.scalar_type());
  };
  const Qkv raw = Split(WholeOutput(fused), layout);
  return {place(raw.q, layout.q_norm), place(raw.k, layout.k_norm),
          raw.v.to(fused.value.scalar_type()),
          layout.gated ? raw.gate.to(fused.value.scalar_type()) : Tensor()};
}

Tensor ReferenceKernels::SplitQkvBackward(const Qkv& grad, const Projected& fused,
                                          const HeadLayout& layout,
                                          const Rotation& rotation) const {
  const auto back = [&](const Tensor& g, const Tensor& x, const RmsNorm& norm) {
    return NormBackward(RotateBackward(g.to(at::kFloat), rotation), x, norm)
        .to(fused.value.scalar_type());
  };
  const Qkv raw = Split(WholeOutput(fused), layout);
  Tensor q = back(grad.q, raw.q, layout.q_norm);
  if (layout.gated) q = at::stack({q, grad.gate}, 2).flatten(1, 2);
  return at::cat({q, back(grad.k, raw.k, layout.k_norm), grad.v}, 1).flatten(1);
}

Tensor ReferenceKernels::SwiGlu(const Projected& gate_up) const {
  const std::vector<Tensor> half = WholeOutput(gate_up).chunk(2, -1);
  return (at::silu(half[0]) * half[1]).to(gate_up.value.scalar_type());
}

Tensor ReferenceKernels::SwiGluBackward(const Tensor& grad, const Projected& gate_up) const {
  const std::vector<Tensor> half = WholeOutput(gate_up).chunk(2, -1);
  return at::cat({at::silu_backward(grad * half[1], half[0]), grad * at::silu(half[0])}, -1)
      .to(grad.scalar_type());
}

std::unique_ptr<PackedAttention> ReferenceKernels::PlanPacked(
    std::span<const PackedSegment> segments, const AttentionShape& shape) const {
  return PlanPackedSpans(kPlainAttention, segments, shape.device);
}

std::unique_ptr<PagedAttention> ReferenceKernels::PlanPaged(std::span<const PagedGroup> groups,
                                                            const AttentionShape& shape) const {
  return PlanPagedSpans(kPlainAttention, groups, shape.device);
}

std::unique_ptr<PagedAttention> ReferenceKernels::PlanExtended(
    std::span<const PagedExtension> extensions, const AttentionShape& shape) const {
  return PlanExtendedSpans(kPlainAttention, extensions, shape.device);
}

std::unique_ptr<ReplayableAttention> ReferenceKernels::ReservePaged(
    int32_t /*rows*/, int32_t /*pages*/, const AttentionShape& /*shape*/) const {
  return nullptr;
}

void ReferenceKernels::StoreKv(const Qkv& in, const Tensor& slots, const KvPages& cache) const {
  if (!cache.scales.defined()) {
    cache.keys.index_copy_(0, slots, in.k);
    cache.values.index_copy_(0, slots, in.v);
    return;
  }
  constexpr float kLargestFp8 = 448;
  const Tensor both = at::stack({in.k, in.v}, 2).to(at::kFloat);
  const Tensor scales = both.abs().amax(-1).clamp_min(1e-30) / kLargestFp8;
  const Tensor bytes = (both / scales.unsqueeze(-1)).to(at::kFloat8_e4m3fn).view(at::kByte);
  cache.keys.view(at::kByte).index_copy_(0, slots, bytes.select(2, 0));
  cache.values.view(at::kByte).index_copy_(0, slots, bytes.select(2, 1));
  cache.scales.index_copy_(0, slots, scales);
}

Qkv ReferenceKernels::SplitAndStoreQkv(const Projected& fused, const HeadLayout& layout,
                                       const Rotation& rotation, const Tensor& slots,
                                       const KvPages& cache) const {
  Qkv qkv = SplitQkv(fused, layout, rotation);
  StoreKv(qkv, slots, cache);
  return qkv;
}

TokenScores ReferenceKernels::ScoreTokens(const Tensor& logits, const Tensor& targets,
                                          float temperature,
                                          std::optional<at::ScalarType> slope_type) const {
  const Tensor all = (logits / temperature).log_softmax(-1);
  const Tensor probabilities = all.exp();
  TokenScores scores = {all.gather(1, targets.unsqueeze(1)).squeeze(1),
                        -(probabilities * all).sum(-1)};
  if (!slope_type) return scores;
  scores.slope = probabilities.scatter_(1, targets.unsqueeze(1), -1, "add").to(*slope_type);
  scores.slope_scale = at::full_like(scores.logprobs, -1 / temperature);
  return scores;
}

SampledTokens ReferenceKernels::Sample(const Tensor& logits, const Tensor& temperatures,
                                       const Tensor& uniforms) const {
  const Tensor greedy = temperatures == 0;
  const Tensor all = (logits / temperatures.masked_fill(greedy, 1).unsqueeze(1)).log_softmax(-1);
  // In fp32 the running sum would swallow the unlikely tokens of a large vocabulary.
  const Tensor cumulative = all.exp().cumsum(-1, at::kDouble);
  const Tensor point = (uniforms * cumulative.select(1, -1)).unsqueeze(1);
  const Tensor drawn = at::searchsorted(cumulative, point, /*out_int32=*/false, /*right=*/true);
  const Tensor ids =
      at::where(greedy, logits.argmax(-1), drawn.squeeze(1).clamp_max(logits.size(1) - 1));
  return {ids, all.gather(1, ids.unsqueeze(1)).squeeze(1)};
}

}  // namespace hone
