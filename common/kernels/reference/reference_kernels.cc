#include "common/kernels/reference/reference_kernels.h"

#include "common/kernels/reference/span_attention.h"

namespace hone {
namespace {

class DenseMatrix : public Matrix {
 public:
  DenseMatrix(const Kernels& kernels, Tensor weight)
      : kernels_(kernels), weight_(std::move(weight)), transposed_(weight_.t()) {}

  void Apply(const Tensor& x, const Tensor& out, ProductMode mode) const override {
    kernels_.MatMul(x, transposed_, out, mode);
  }
  void ApplyTransposed(const Tensor& grad, const Tensor& out, ProductMode mode) const override {
    kernels_.MatMul(grad, weight_, out, mode);
  }
  Tensor Rows(const Tensor& ids) const override { return weight_.index_select(0, ids); }

 private:
  const Kernels& kernels_;
  Tensor weight_;
  Tensor transposed_;
};

const SpanAttention kPlainAttention;

Tensor InverseRms(const Tensor& x, float epsilon) {
  return at::rsqrt(x.square().mean(-1, /*keepdim=*/true) + epsilon);
}

// These four take and give fp32.
Tensor Norm(const Tensor& x, const RmsNorm& norm) {
  if (!norm.weight.value.defined()) return x;
  return x * InverseRms(x, norm.epsilon) * norm.weight.value;
}

Tensor NormBackward(const Tensor& grad, const Tensor& x, const RmsNorm& norm) {
  if (!norm.weight.value.defined()) return grad;
  const Tensor inverse = InverseRms(x, norm.epsilon);
  const Tensor unit = x * inverse;
  if (norm.weight.grad.defined()) norm.weight.grad.add_((grad * unit).flatten(0, -2).sum(0));
  const Tensor scaled = grad * norm.weight.value;
  return inverse * (scaled - unit * (scaled * unit).mean(-1, /*keepdim=*/true));
}

Tensor Rotate(const Tensor& x, const Rotation& rotation) {
  const Tensor cos = rotation.cos.unsqueeze(1);
  const Tensor sin = rotation.sin.unsqueeze(1);
  const std::vector<Tensor> half = x.chunk(2, -1);
  return at::cat({half[0] * cos - half[1] * sin, half[1] * cos + half[0] * sin}, -1);
}

Tensor RotateBackward(const Tensor& grad, const Rotation& rotation) {
  return Rotate(grad, {rotation.cos, -rotation.sin});
}

Qkv Split(const Tensor& fused, const HeadLayout& layout) {
  const std::vector<Tensor> parts =
      fused.unflatten(1, {-1, layout.dim})
          .split_with_sizes({layout.heads, layout.kv_heads, layout.kv_heads}, 1);
  return {parts[0], parts[1], parts[2]};
}

}  // namespace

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

Normed ReferenceKernels::AddRmsNorm(const Tensor& residual, const Tensor& delta,
                                    const RmsNorm& norm) const {
  const Tensor sum = delta.defined() ? residual + delta : residual;
  return {sum, Norm(sum.to(at::kFloat), norm).to(sum.scalar_type())};
}

Tensor ReferenceKernels::AddRmsNormBackward(const Tensor& grad_normed, const Tensor& grad_sum,
                                            const Tensor& sum, const RmsNorm& norm) const {
  const Tensor grad = NormBackward(grad_normed.to(at::kFloat), sum.to(at::kFloat), norm);
  return (grad_sum.defined() ? grad + grad_sum : grad).to(sum.scalar_type());
}

Qkv ReferenceKernels::SplitQkv(const Tensor& fused, const HeadLayout& layout,
                               const Rotation& rotation) const {
  const auto place = [&](const Tensor& x, const RmsNorm& norm) {
    return Rotate(Norm(x.to(at::kFloat), norm), rotation).to(fused.scalar_type());
  };
  const Qkv raw = Split(fused, layout);
  return {place(raw.q, layout.q_norm), place(raw.k, layout.k_norm), raw.v};
}

Tensor ReferenceKernels::SplitQkvBackward(const Qkv& grad, const Tensor& fused,
                                          const HeadLayout& layout,
                                          const Rotation& rotation) const {
  const auto back = [&](const Tensor& g, const Tensor& x, const RmsNorm& norm) {
    return NormBackward(RotateBackward(g.to(at::kFloat), rotation), x.to(at::kFloat), norm)
        .to(fused.scalar_type());
  };
  const Qkv raw = Split(fused, layout);
  return at::cat({back(grad.q, raw.q, layout.q_norm), back(grad.k, raw.k, layout.k_norm), grad.v},
                 1)
      .flatten(1);
}

Tensor ReferenceKernels::SwiGlu(const Tensor& gate_up) const {
  const std::vector<Tensor> half = gate_up.chunk(2, -1);
  return at::silu(half[0]) * half[1];
}

Tensor ReferenceKernels::SwiGluBackward(const Tensor& grad, const Tensor& gate_up) const {
  const std::vector<Tensor> half = gate_up.chunk(2, -1);
  return at::cat({at::silu_backward(grad * half[1], half[0]), grad * at::silu(half[0])}, -1);
}

std::unique_ptr<PackedAttention> ReferenceKernels::PlanPacked(
    std::span<const PackedSegment> segments, at::Device device) const {
  return PlanPackedSpans(kPlainAttention, segments, device);
}

std::unique_ptr<PagedAttention> ReferenceKernels::PlanPaged(std::span<const PagedGroup> groups,
                                                            at::Device device) const {
  return PlanPagedSpans(kPlainAttention, groups, device);
}

void ReferenceKernels::StoreKv(const Qkv& in, const Tensor& slots, const KvPages& cache) const {
  cache.keys.index_copy_(0, slots, in.k);
  cache.values.index_copy_(0, slots, in.v);
}

TokenScores ReferenceKernels::ScoreTokens(const Tensor& logits, const Tensor& targets,
                                          float temperature) const {
  const Tensor scaled = logits / temperature;
  const Tensor all = scaled.log_softmax(-1);
  const Tensor logprobs = all.gather(1, targets.unsqueeze(1)).squeeze(1);
  return {logprobs, -(all.exp() * all).sum(-1),
          scaled.gather(1, targets.unsqueeze(1)).squeeze(1) - logprobs};
}

Tensor ReferenceKernels::ScoreTokensBackward(const Tensor& grad, const Tensor& logits,
                                             const Tensor& targets, const Tensor& lse,
                                             float temperature, at::ScalarType dtype) const {
  const Tensor factor = (grad / temperature).unsqueeze(1);
  logits.div_(temperature).sub_(lse.unsqueeze(1)).exp_().mul_(-factor);
  return logits.scatter_add_(1, targets.unsqueeze(1), factor).to(dtype);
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
