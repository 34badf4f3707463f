// CpuKernels' matrix products.
#include "common/kernels/cpu/cpu_kernels.h"
#include "common/kernels/cpu/gemm.h"
#include "common/kernels/cpu/nf4_codes.h"
#include "common/kernels/reference/joined_matrix.h"
#include "common/kernels/reference/nf4.h"

namespace hone {
namespace {

using cpu::Row;

// Up to this many columns, a product with a transposed left side is faster the other way round.
constexpr int64_t kNarrow = 64;

cpu::Strided View(const Tensor& x) { return {x.data_ptr<float>(), x.stride(0), x.stride(1)}; }

void Multiply(const Tensor& a, cpu::Strided b, cpu::Packing packing, const Tensor& out,
              ProductMode mode, const cpu::PanelSource* source = nullptr) {
  cpu::Gemm({.m = out.size(0),
             .n = out.size(1),
             .k = a.size(1),
             .a = View(a),
             .b = b,
             .b_packing = packing,
             .b_source = source,
             .c = out.data_ptr<float>(),
             .c_stride = out.stride(0),
             .scale = mode.scale,
             .accumulate = mode.accumulate});
}

// Of a transposed view. ATen's own copy would leave all threads but one idle.
Tensor RowMajor(const Tensor& x) {
  constexpr int64_t kBand = 16;  // a cache line of the source
  Tensor out = at::empty(x.sizes(), x.options());
  const cpu::Strided in = View(x);
  float* values = Row(out);
  const int64_t rows = x.size(0);
  const int64_t columns = x.size(1);
  at::parallel_for(0, CeilDiv(rows, kBand), 1, [&](int64_t first, int64_t last) {
    for (int64_t column = 0; column < columns; column += kBand) {
      const int64_t width = std::min(kBand, columns - column);
      for (int64_t row = first * kBand; row < std::min(rows, last * kBand); ++row) {
        const float* source = in.data + row * in.row_stride + column * in.column_stride;
        float* target = values + row * columns + column;
        for (int64_t i = 0; i < width; ++i) target[i] = source[i * in.column_stride];
      }
    }
  });
  return out;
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

  std::vector<Tensor> Memory() const override { return {panels_}; }

 private:
  int64_t width_;
  Tensor panels_;
};

// One NF4 module, which the GEMM decodes a panel at a time.
class CodedMatrix : public Matrix {
 public:
  explicit CodedMatrix(const Nf4Weight& weight) : reader_(weight) {}

  void Apply(const Tensor& x, const Tensor& out, ProductMode mode) const override {
    const cpu::Nf4Panels panels(reader_.weight().View(), /*transposed=*/true);
    Multiply(x, {}, cpu::Packing::kSource, out, mode, &panels);
  }
  void ApplyTransposed(const Tensor& grad, const Tensor& out, ProductMode mode) const override {
    const cpu::Nf4Panels panels(reader_.weight().View(), /*transposed=*/false);
    Multiply(grad, {}, cpu::Packing::kSource, out, mode, &panels);
  }
  Tensor Rows(const Tensor& ids) const override { return reader_.Rows(ids); }
  std::vector<Tensor> Memory() const override {
    return {reader_.weight().codes, reader_.weight().scales};
  }

 private:
  Nf4Reader reader_;
};

}  // namespace

void CpuKernels::MatMul(const Tensor& a, const Tensor& b, const Tensor& out,
                        ProductMode mode) const {
  if (a.stride(1) == 1) return Multiply(a, View(b), cpu::Packing::kNone, out, mode);
  // A weight's gradient. Walking down the columns of a large `a` would miss the cache at each step.
  if (b.size(1) > kNarrow || b.size(1) >= a.size(0)) {
    return Multiply(RowMajor(a), View(b), cpu::Packing::kNone, out, mode);
  }
  const Tensor flipped = at::empty({out.size(1), out.size(0)}, out.options());
  Multiply(b.t(), View(a.t()), cpu::Packing::kNone, flipped, {.scale = mode.scale});
  mode.accumulate ? out.add_(flipped.t()) : out.copy_(flipped.t());
}

std::unique_ptr<Matrix> CpuKernels::FreezeMatrix(Tensor weight) const {
  return std::make_unique<PackedMatrix>(weight);
}

Nf4Weight CpuKernels::Quantize(const Tensor& weight) const {
  if (weight.numel() % kNf4Block != 0) return ReferenceKernels::Quantize(weight);
  const Tensor blocks = weight.reshape({-1, kNf4Block});
  const Nf4Weight coded = {.rows = weight.size(0),
                           .columns = weight.size(1),
                           .block = kNf4Block,
                           .codes = at::empty({weight.numel() / 2}, at::kByte),
                           .scales = at::empty({blocks.size(0)}, at::kFloat)};
  constexpr int64_t kBlocksAtOnce = 512;  // which stay in the cache as fp32
  at::parallel_for(0, blocks.size(0), kBlocksAtOnce, [&](int64_t begin, int64_t end) {
    const Tensor buffer = at::empty({kBlocksAtOnce, kNf4Block}, at::kFloat);
    for (int64_t first = begin; first < end; first += kBlocksAtOnce) {
      const int64_t count = std::min(kBlocksAtOnce, end - first);
      buffer.narrow(0, 0, count).copy_(blocks.narrow(0, first, count));
      cpu::EncodeNf4(Row(buffer), count, coded.codes.data_ptr<uint8_t>() + first * kNf4Block / 2,
                     Row(coded.scales, first));
    }
  });
  return NestScales(coded);
}

std::unique_ptr<Matrix> CpuKernels::QuantizedMatrix(std::span<const Nf4Weight> modules,
                                                    at::ScalarType type) const {
  if (modules[0].columns % cpu::kCodesPerWord != 0) {
    return ReferenceKernels::QuantizedMatrix(modules, type);
  }
  std::vector<JoinedMatrix::Part> parts;
  for (const Nf4Weight& module : modules) {
    parts.push_back({std::make_unique<CodedMatrix>(module), module.rows});
  }
  return std::make_unique<JoinedMatrix>(std::move(parts));
}

}  // namespace hone
