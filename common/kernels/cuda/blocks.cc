// CudaKernels' passes between the matrix products of a layer.
#include "common/kernels/cuda/bridge.h"
#include "common/kernels/cuda/cuda_kernels.h"
#include "common/kernels/cuda/device/norm.h"
#include "common/kernels/cuda/device/qkv.h"
#include "common/kernels/cuda/device/swiglu.h"

namespace hone {
namespace {

using gpu::Bf16;
using gpu::Data;
using gpu::RowsOf;
using gpu::Size;

bool HasKernelsForWidth(int64_t width) { return width % gpu::kColumnStep == 0; }

bool HasKernelsFor(const HeadLayout& layout, const Rotation& rotation) {
  return gpu::HasKernelsForHeadDim(layout.dim) && 2 * rotation.cos.size(1) == layout.dim &&
         !layout.gated && layout.q_norm.offset == 0;
}

gpu::ProjectedRows Plain(const Projected& x) {
  gpu::ProjectedRows rows = {.value = RowsOf(x.value),
                             .bias = Data(x.bias),
                             .low_rank = RowsOf(x.low_rank),
                             .scale = x.scale};
  TORCH_CHECK(x.modules.size() <= gpu::kMostModules);
  for (size_t i = 0; i < x.modules.size(); ++i) {
    const auto& [first, b] = x.modules[i];
    rows.modules[i] = {static_cast<int>(first), static_cast<int>(first) + Size(b), Data(b)};
    rows.rank = Size(b, 1);
  }
  return rows;
}

gpu::NormWeight Plain(const RmsNorm& norm) {
  return {Data(norm.weight.value), Data<float>(norm.weight.grad), norm.epsilon, norm.offset};
}

gpu::QkvInput Plain(const Projected& fused, const HeadLayout& layout, const Rotation& rotation) {
  return {Size(fused.value),
          gpu::HeadsOf(layout.heads, layout.kv_heads, layout.dim),
          Plain(fused),
          Plain(layout.q_norm),
          Plain(layout.k_norm),
          Data<float>(rotation.cos),
          Data<float>(rotation.sin)};
}

Tensor NewLike(const Tensor& x) { return at::empty(x.sizes(), x.options()); }

}  // namespace

Normed CudaKernels::AddRmsNorm(const Tensor& residual, const Projected& delta,
                               const RmsNorm& norm) const {
  if (!HasKernelsForWidth(residual.size(1))) {
    return ReferenceKernels::AddRmsNorm(residual, delta, norm);
  }
  Normed out = {delta.value.defined() ? NewLike(residual) : residual, NewLike(residual)};
  gpu::Enqueue(gpu::NormForward{Size(residual), Size(residual, 1), RowsOf(residual), Plain(delta),
                                Plain(norm), RowsOf<Bf16>(out.sum), RowsOf<Bf16>(out.normed)});
  return out;
}

Tensor CudaKernels::AddRmsNormBackward(const Tensor& grad_normed, const Tensor& grad_sum,
                                       const Tensor& sum, const RmsNorm& norm) const {
  if (!HasKernelsForWidth(sum.size(1))) {
    return ReferenceKernels::AddRmsNormBackward(grad_normed, grad_sum, sum, norm);
  }
  Tensor grad = NewGradient(sum);
  const Tensor scratch = at::empty({sum.size(0)}, sum.options().dtype(at::kFloat));
  gpu::Enqueue(gpu::NormBackward{Size(sum), Size(sum, 1), RowsOf(grad_normed), RowsOf(grad_sum),
                                 RowsOf(sum), Plain(norm), RowsOf<Bf16>(grad),
                                 Data<float>(scratch)});
  return grad;
}

Qkv CudaKernels::SplitQkv(const Projected& fused, const HeadLayout& layout,
                          const Rotation& rotation) const {
  if (!HasKernelsFor(layout, rotation)) {
    return ReferenceKernels::SplitQkv(fused, layout, rotation);
  }
  return SplitAndStoreQkv(fused, layout, rotation, /*slots=*/{}, /*cache=*/{});
}

Qkv CudaKernels::SplitAndStoreQkv(const Projected& fused, const HeadLayout& layout,
                                  const Rotation& rotation, const Tensor& slots,
                                  const KvPages& cache) const {
  if (!HasKernelsFor(layout, rotation)) {
    return ReferenceKernels::SplitAndStoreQkv(fused, layout, rotation, slots, cache);
  }
  const auto heads = [&](int64_t count) {
    return at::empty({fused.value.size(0), count, layout.dim}, fused.value.options());
  };
  Qkv out = {heads(layout.heads), heads(layout.kv_heads), heads(layout.kv_heads)};
  gpu::Enqueue(gpu::QkvForward{Plain(fused, layout, rotation), RowsOf<Bf16>(out.q),
                               RowsOf<Bf16>(out.k), RowsOf<Bf16>(out.v), Data<int64_t>(slots),
                               gpu::CacheOf(cache)});
  return out;
}

Tensor CudaKernels::SplitQkvBackward(const Qkv& grad, const Projected& fused,
                                     const HeadLayout& layout, const Rotation& rotation) const {
  if (!HasKernelsFor(layout, rotation)) {
    return ReferenceKernels::SplitQkvBackward(grad, fused, layout, rotation);
  }
  Tensor out = NewGradient(fused.value);
  gpu::Enqueue(gpu::QkvBackward{Plain(fused, layout, rotation), RowsOf(grad.q), RowsOf(grad.k),
                                RowsOf(grad.v), RowsOf<Bf16>(out)});
  return out;
}

Tensor CudaKernels::SwiGlu(const Projected& gate_up) const {
  const int width = Size(gate_up.value, 1) / 2;
  if (!HasKernelsForWidth(width)) return ReferenceKernels::SwiGlu(gate_up);
  Tensor out = at::empty({gate_up.value.size(0), width}, gate_up.value.options());
  gpu::Enqueue(gpu::SwiGluPass{Size(out), width, Plain(gate_up), /*grad=*/{}, RowsOf<Bf16>(out)});
  return out;
}

Tensor CudaKernels::SwiGluBackward(const Tensor& grad, const Projected& gate_up) const {
  if (!HasKernelsForWidth(grad.size(1))) return ReferenceKernels::SwiGluBackward(grad, gate_up);
  Tensor out = NewGradient(gate_up.value);
  gpu::Enqueue(
      gpu::SwiGluPass{Size(grad), Size(grad, 1), Plain(gate_up), RowsOf(grad), RowsOf<Bf16>(out)});
  return out;
}

}  // namespace hone
