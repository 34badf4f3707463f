// CpuKernels' matrix products.
#include "common/kernels/cpu/cpu_kernels.h"
#include "common/kernels/cpu/gemm.h"

namespace hone {
namespace {

using cpu::Row;

// Up to this many columns, a product with a transposed left side is faster the other way round.
constexpr int64_t kNarrow = 64;

cpu::Strided View(const Tensor& x) { return {x.data_ptr<float>(), x.stride(0), x.stride(1)}; }

void Multiply(const Tensor& a, cpu::Strided b, cpu::Packing packing, const Tensor& out,
              ProductMode mode) {
  cpu::Gemm({.m = out.size(0),
             .n = out.size(1),
             .k = a.size(1),
             .a = View(a),
             .b = b,
             .b_packing = packing,
             .c = out.data_ptr<float>(),
             .c_stride = out.stride(0),
             .scale = mode.scale,
             .accumulate = mode.accumulate});
}

// Holds only the panels of W^T. The backward product and the embedding read the same copy.
class PackedMatrix : public Matrix {
 public:
  explicit PackedMatrix(const Tensor& weight)
      : width_(cpu::PanelWidth()),
        panels_(at::empty({(weight.size(0) + width_ - 1) / width_, weight.size(1), width_},
                          weight.options())) {
    cpu::PackPanels(View(weight.t()), weight.size(1), weight.size(0), Row(panels_));
  }

  void Apply(const Tensor& x, const Tensor& out, ProductMode mode) const override {
    Multiply(x, {Row(panels_)}, cpu::Packing::kPanels, out, mode);
  }

  void ApplyTransposed(const Tensor& grad, const Tensor& out, ProductMode mode) const override {
    Multiply(grad, {Row(panels_)}, cpu::Packing::kTransposedPanels, out, mode);
  }

  Tensor Rows(const Tensor& ids) const override {
    const int64_t columns = panels_.size(1);
    const Tensor out = at::empty({ids.size(0), columns}, panels_.options());
    const auto id = ids.accessor<int64_t, 1>();
    cpu::ForEachRow(out, [&](int64_t row) {
      const float* source = Row(panels_, id[row] / width_) + id[row] % width_;
      float* target = Row(out, row);
      for (int64_t column = 0; column < columns; ++column) target[column] = source[column * width_];
    });
    return out;
  }

 private:
  int64_t width_;
  Tensor panels_;
};

}  // namespace

void CpuKernels::MatMul(const Tensor& a, const Tensor& b, const Tensor& out,
                        ProductMode mode) const {
  if (a.stride(1) == 1) return Multiply(a, View(b), cpu::Packing::kNone, out, mode);
  // A weight's gradient. Walking down the columns of a large `a` would miss the cache at each step.
  if (b.size(1) > kNarrow || b.size(1) >= a.size(0)) {
    return Multiply(a.contiguous(), View(b), cpu::Packing::kNone, out, mode);
  }
  const Tensor flipped = at::empty({out.size(1), out.size(0)}, out.options());
  Multiply(b.t(), View(a.t()), cpu::Packing::kNone, flipped, {.scale = mode.scale});
  mode.accumulate ? out.add_(flipped.t()) : out.copy_(flipped.t());
}

std::unique_ptr<Matrix> CpuKernels::FreezeMatrix(Tensor weight) const {
  return std::make_unique<PackedMatrix>(weight);
}

}  // namespace hone
