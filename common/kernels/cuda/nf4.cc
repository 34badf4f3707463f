// CudaKernels' NF4 matrix.
#include "common/kernels/cuda/device/nf4.h"

#include "common/kernels/cuda/bridge.h"
#include "common/kernels/cuda/cuda_kernels.h"
#include "common/kernels/reference/nf4_matrix.h"

namespace hone {
namespace {

// Its columns are a multiple of 8.
class FusedNf4Matrix : public Nf4Matrix {
 public:
  using Nf4Matrix::Nf4Matrix;

  void Apply(const Tensor& x, const Tensor& out, ProductMode mode) const override {
    if (!FusedKernelTakes(x)) return Nf4Matrix::Apply(x, out, mode);
    const bool fp32 = out.scalar_type() == at::kFloat;
    gpu::MultiplyNf4 product = {.tokens = gpu::Size(x),
                                .x = gpu::RowsOf(x),
                                .out = gpu::RowsOf<gpu::Bf16>(fp32 ? Tensor() : out),
                                .fp32_out = gpu::RowsOf<float>(fp32 ? out : Tensor()),
                                .scale = mode.scale,
                                .accumulate = mode.accumulate};
    std::ranges::transform(modules_, product.modules, &Nf4Weight::View, &Nf4Reader::weight);
    gpu::Enqueue(product);
  }

 private:
  bool FusedKernelTakes(const Tensor& x) const {
    const auto whole_steps = [](const Nf4Reader& module) {
      return module.weight().block % gpu::kNf4Step == 0;
    };
    const bool aligned = x.stride(0) % 8 == 0 && x.storage_offset() % 8 == 0;
    return x.size(0) >= 1 && x.size(0) <= gpu::kNf4MostTokens && x.size(1) % gpu::kNf4Step == 0 &&
           aligned && modules_.size() <= gpu::kMostModules &&
           std::ranges::all_of(modules_, whole_steps);
  }

  void Read(const Nf4Reader& module, int64_t first, const Tensor& out) const override {
    gpu::Enqueue(gpu::DequantizeNf4{module.weight().View(), first * out.size(1), out.numel(),
                                    gpu::Data(out)});
  }
};

}  // namespace

std::unique_ptr<Matrix> CudaKernels::QuantizedMatrix(std::span<const Nf4Weight> modules,
                                                     at::ScalarType type) const {
  if (!options_.unproven || modules[0].columns % 8 != 0) {
    return AtenKernels::QuantizedMatrix(modules, type);
  }
  return std::make_unique<FusedNf4Matrix>(*this, modules, type);
}

}  // namespace hone
