#include "common/kernels/cuda/fp8_matrix.h"

#include <array>

#include "common/kernels/cuda/bridge.h"
#include "common/kernels/cuda/device/quantize.h"

namespace hone::gpu {
namespace {

// cuBLAS wants rows, and blocks along the inner size, in fours.
constexpr int kRowMultiple = 4;
constexpr int kInnerMultiple = 4 * kFp8Block;

// [rows, padded inner size], and its scales as at::_scaled_mm takes them for that shape.
struct Quantized {
  Tensor values;
  Tensor scales;
};

Quantized ByBlocks(const Tensor& weight, bool transposed) {
  const int rows = Size(weight, transposed ? 1 : 0);
  const int columns = Size(weight, transposed ? 0 : 1);
  const int64_t padded = RoundUp(columns, kInnerMultiple);
  const Tensor bytes = at::zeros({rows, padded}, weight.options().dtype(at::kByte));
  const Tensor scales =
      at::ones({rows / kFp8Block, padded / kFp8Block}, weight.options().dtype(at::kFloat));
  Enqueue(QuantizeWeight{rows, columns, Data(weight), transposed, RowsOf<uint8_t>(bytes),
                         RowsOf<float>(scales)});
  return {bytes.view(at::kFloat8_e4m3fn), scales};
}

Quantized ByRuns(const Tensor& x) {
  const Tensor values =
      at::empty({RoundUp(x.size(0), kRowMultiple), RoundUp(x.size(1), kInnerMultiple)},
                x.options().dtype(at::kFloat8_e4m3fn));
  const Tensor scales =
      at::empty({values.size(1) / kFp8Block, values.size(0)}, x.options().dtype(at::kFloat));
  Enqueue(QuantizeActivations{Size(x), Size(values), Size(x, 1), Size(values, 1), RowsOf(x),
                              Data<uint8_t>(values), Data<float>(scales)});
  return {values, scales.t()};
}

// FP8 tensor cores read both sides along the inner size, so each direction has its own copy.
class BlockScaledMatrix : public Matrix {
 public:
  BlockScaledMatrix(Tensor weight, bool frozen) {
    if (frozen) {
      frozen_ = {ByBlocks(weight, /*transposed=*/false), ByBlocks(weight, /*transposed=*/true)};
    } else {
      trained_ = std::move(weight);
    }
  }

  Tensor Times(const Tensor& x, bool transposed, int64_t /*width*/) const override {
    const Quantized left = ByRuns(x);
    const Quantized right =
        trained_.defined() ? ByBlocks(trained_, transposed) : frozen_[transposed];
    return at::_scaled_mm(left.values, right.values.t(), left.scales, right.scales.t(), /*bias=*/{},
                          /*scale_result=*/{}, x.scalar_type())
        .narrow(0, 0, x.size(0));
  }

  void Apply(const Tensor& x, const Tensor& out, ProductMode mode) const override {
    AddProduct(x, /*transposed=*/false, out, mode);
  }
  void ApplyTransposed(const Tensor& grad, const Tensor& out, ProductMode mode) const override {
    AddProduct(grad, /*transposed=*/true, out, mode);
  }
  Tensor Rows(const Tensor& /*ids*/) const override {
    TORCH_CHECK(false, "an FP8 matrix cannot be an embedding");
  }

 private:
  void AddProduct(const Tensor& x, bool transposed, const Tensor& out, ProductMode mode) const {
    if (!mode.accumulate) out.zero_();
    out.add_(Times(x, transposed, out.size(1)), mode.scale);
  }

  std::array<Quantized, 2> frozen_;
  Tensor trained_;
};

}  // namespace

std::unique_ptr<Matrix> Fp8Matrix(Tensor weight, bool frozen) {
  return std::make_unique<BlockScaledMatrix>(std::move(weight), frozen);
}

}  // namespace hone::gpu
