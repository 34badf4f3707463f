// CpuKernels' passes between the matrix products of a layer.
#include <algorithm>

#include "common/kernels/cpu/attention.h"
#include "common/kernels/cpu/cpu_kernels.h"
#include "common/kernels/cpu/rows.h"

namespace hone {
namespace {

using cpu::ForEachRow;
using cpu::Row;

// A norm's weight gradient, which threads add to apart.
class GradientParts {
 public:
  explicit GradientParts(const Weight& weight) : total_(weight.grad) {
    if (!total_.defined()) return;
    parts_ = at::zeros({at::get_num_threads(), total_.size(0)}, total_.options());
  }

  float* mine() const { return Row(parts_, at::get_thread_num()); }
  void AddUp() const {
    if (total_.defined()) total_.add_(parts_.sum(0));
  }

 private:
  Tensor total_;
  Tensor parts_;
};

void RotateHead(const float* x, const Rotation& rotation, int64_t row, float sign, int64_t dim,
                float* y) {
  const int64_t rotated = 2 * rotation.cos.size(1);
  cpu::RotateRow(x, Row(rotation.cos, row), Row(rotation.sin, row), sign, rotated, y);
  if (x != y) std::copy(x + rotated, x + dim, y + rotated);
}

}  // namespace

Normed CpuKernels::AddRmsNorm(const Tensor& residual, const Projected& projected,
                              const RmsNorm& norm) const {
  const Tensor& delta = projected.value;
  const int64_t n = residual.size(1);
  const Normed out = {delta.defined() ? at::empty_like(residual) : residual,
                      at::empty_like(residual)};
  const Tensor gain = GainOf(norm);
  ForEachRow(residual, [&](int64_t row) {
    float* sum = Row(out.sum, row);
    if (delta.defined()) cpu::Add(Row(residual, row), Row(delta, row), n, sum);
    cpu::RmsNormRow(sum, Row(gain), norm.epsilon, n, Row(out.normed, row));
  });
  return out;
}

Tensor CpuKernels::AddRmsNormBackward(const Tensor& grad_normed, const Tensor& grad_sum,
                                      const Tensor& sum, const RmsNorm& norm) const {
  const int64_t n = sum.size(1);
  const Tensor out = at::empty_like(sum);
  const GradientParts weight_grad(norm.weight);
  const Tensor gain = GainOf(norm);
  ForEachRow(sum, [&](int64_t row) {
    cpu::RmsNormRowBackward(Row(grad_normed, row), Row(sum, row), Row(gain), norm.epsilon, n,
                            Row(out, row), weight_grad.mine());
    if (grad_sum.defined()) cpu::Add(Row(out, row), Row(grad_sum, row), n, Row(out, row));
  });
  weight_grad.AddUp();
  return out;
}

Qkv CpuKernels::SplitQkv(const Projected& projected, const HeadLayout& layout,
                         const Rotation& rotation) const {
  const Tensor& fused = projected.value;
  const int64_t tokens = fused.size(0);
  const int64_t dim = layout.dim;
  const int64_t q_step = layout.gated ? 2 * dim : dim;
  const int64_t q_width = layout.heads * q_step;
  Qkv out = {at::empty({tokens, layout.heads, dim}, fused.options()),
             at::empty({tokens, layout.kv_heads, dim}, fused.options()),
             fused.slice(1, q_width + layout.kv_heads * dim).view({tokens, layout.kv_heads, dim})};
  if (layout.gated) out.gate = fused.slice(1, 0, q_width).unflatten(1, {-1, q_step}).slice(2, dim);
  const Tensor q_gain = GainOf(layout.q_norm);
  const Tensor k_gain = GainOf(layout.k_norm);
  ForEachRow(fused, [&](int64_t row) {
    const float* x = Row(fused, row);
    const auto place = [&](int64_t heads, int64_t step, const float* gain, float epsilon,
                           float* y) {
      for (int64_t head = 0; head < heads; ++head, x += step, y += dim) {
        if (gain != nullptr) cpu::RmsNormRow(x, gain, epsilon, dim, y);
        RotateHead(gain != nullptr ? y : x, rotation, row, 1, dim, y);
      }
    };
    place(layout.heads, q_step, Row(q_gain), layout.q_norm.epsilon, Row(out.q, row));
    place(layout.kv_heads, dim, Row(k_gain), layout.k_norm.epsilon, Row(out.k, row));
  });
  return out;
}

Tensor CpuKernels::SplitQkvBackward(const Qkv& grad, const Projected& projected,
                                    const HeadLayout& layout, const Rotation& rotation) const {
  const Tensor& fused = projected.value;
  const int64_t dim = layout.dim;
  const Tensor out = at::empty_like(fused);
  const GradientParts q_norm_grad(layout.q_norm.weight);
  const GradientParts k_norm_grad(layout.k_norm.weight);
  const Tensor q_gain = GainOf(layout.q_norm);
  const Tensor k_gain = GainOf(layout.k_norm);
  ForEachRow(fused, [&](int64_t row) {
    const float* x = Row(fused, row);
    float* y = Row(out, row);
    const auto back = [&](int64_t heads, const float* gain, float epsilon, const float* g,
                          const float* gate, float* weight_grad) {
      const int64_t step = gate != nullptr ? 2 * dim : dim;
      for (int64_t head = 0; head < heads; ++head, x += step, y += step, g += dim) {
        if (gate != nullptr) std::copy_n(gate + head * dim, dim, y + dim);
        RotateHead(g, rotation, row, -1, dim, y);
        if (gain != nullptr) cpu::RmsNormRowBackward(y, x, gain, epsilon, dim, y, weight_grad);
      }
    };
    back(layout.heads, Row(q_gain), layout.q_norm.epsilon, Row(grad.q, row), Row(grad.gate, row),
         q_norm_grad.mine());
    back(layout.kv_heads, Row(k_gain), layout.k_norm.epsilon, Row(grad.k, row), nullptr,
         k_norm_grad.mine());
    std::copy_n(Row(grad.v, row), layout.kv_heads * dim, y);
  });
  q_norm_grad.AddUp();
  k_norm_grad.AddUp();
  return out;
}

Tensor CpuKernels::SwiGlu(const Projected& projected) const {
  const Tensor& gate_up = projected.value;
  const int64_t n = gate_up.size(1) / 2;
  const Tensor out = at::empty({gate_up.size(0), n}, gate_up.options());
  ForEachRow(gate_up, [&](int64_t row) { cpu::SwiGluRow(Row(gate_up, row), n, Row(out, row)); });
  return out;
}

Tensor CpuKernels::SwiGluBackward(const Tensor& grad, const Projected& projected) const {
  const Tensor& gate_up = projected.value;
  const Tensor out = at::empty_like(gate_up);
  ForEachRow(gate_up, [&](int64_t row) {
    cpu::SwiGluRowBackward(Row(grad, row), Row(gate_up, row), grad.size(1), Row(out, row));
  });
  return out;
}

std::unique_ptr<PackedAttention> CpuKernels::PlanPacked(std::span<const PackedSegment> segments,
                                                        const AttentionShape& /*shape*/) const {
  return cpu::PlanPackedTiles(segments);
}

std::unique_ptr<PagedAttention> CpuKernels::PlanPaged(std::span<const PagedGroup> groups,
                                                      const AttentionShape& /*shape*/) const {
  return cpu::PlanPagedTiles(groups);
}

std::unique_ptr<PagedAttention> CpuKernels::PlanExtended(std::span<const PagedExtension> extensions,
                                                         const AttentionShape& /*shape*/) const {
  return cpu::PlanExtendedTiles(extensions);
}

void CpuKernels::StoreKv(const Qkv& in, const Tensor& slots, const KvPages& cache) const {
  const int64_t n = cache.keys.stride(0);
  const auto slot = slots.accessor<int64_t, 1>();
  ForEachRow(in.k, [&](int64_t row) {
    std::copy_n(Row(in.k, row), n, Row(cache.keys, slot[row]));
    std::copy_n(Row(in.v, row), n, Row(cache.values, slot[row]));
  });
}

}  // namespace hone
