// AtenKernels' products of experts: on Hopper, one launch for them all.
#include <ATen/cuda/CUDAContextLight.h>

#include <array>

#include "common/kernels/cuda/aten_kernels.h"

namespace hone {
namespace {

class Bf16Grouped : public GroupedMatrix {
 public:
  explicit Bf16Grouped(Tensor weights) : weights_(std::move(weights)) {}

  Tensor Times(const Tensor& x, const RowGroups& groups, bool transposed) const override {
    return at::_grouped_mm(x, transposed ? weights_ : weights_.mT(), groups.ends());
  }
  void AddGradient(const Tensor& grad, const Tensor& x, const RowGroups& groups,
                   const Tensor& sum) const override {
    // Nothing is promised of an empty group's result.
    sum.add_(at::_grouped_mm(grad.t(), x, groups.ends())
                 .masked_fill_(groups.counts().eq(0).view({-1, 1, 1}), 0));
  }
  bool waits() const override { return false; }

 protected:
  Tensor weights_;
};

struct ScaledRows {
  Tensor codes;
  Tensor scales;  // fp32, without the last dimension
};

ScaledRows ToFp8(const Tensor& x) {
  constexpr float kLargest = 448;
  const Tensor scales = x.abs().amax(-1).to(at::kFloat).clamp_min_(1e-12).div_(kLargest);
  return {
      (x / scales.unsqueeze(-1)).clamp_(-kLargest, kLargest).to(at::kFloat8_e4m3fn).contiguous(),
      scales.contiguous()};
}

// LibTorch's grouped FP8 product has a scale for each row, and none for blocks.
class Fp8Grouped : public Bf16Grouped {
 public:
  Fp8Grouped(Tensor weights, bool frozen) : Bf16Grouped(std::move(weights)) {
    if (!frozen) return;
    frozen_ = {ToFp8(weights_), ToFp8(weights_.mT())};
    weights_.reset();
  }

  Tensor Times(const Tensor& x, const RowGroups& groups, bool transposed) const override {
    const ScaledRows left = ToFp8(x);
    const ScaledRows right =
        weights_.defined() ? ToFp8(transposed ? weights_.mT() : weights_) : frozen_[transposed];
    return at::_scaled_grouped_mm(left.codes, right.codes.mT(), left.scales, right.scales,
                                  groups.ends(), /*bias=*/{}, /*scale_result=*/{}, at::kBFloat16);
  }

 private:
  std::array<ScaledRows, 2> frozen_;
};

}  // namespace

std::unique_ptr<GroupedMatrix> AtenKernels::GroupMatrices(Tensor weights, GroupedUse use) const {
  // Rows start on 16 bytes, and the kernel takes fewer than 1,024 groups.
  const bool fits = weights.size(0) < 1024 && weights.size(1) % 8 == 0 && weights.size(2) % 8 == 0;
  if (!use.grouped || !fits || at::cuda::getCurrentDeviceProperties()->major != 9) {
    return ReferenceKernels::GroupMatrices(std::move(weights), use);
  }
  if (options_.fp8 && !use.adapter)
    return std::make_unique<Fp8Grouped>(std::move(weights), use.frozen);
  return std::make_unique<Bf16Grouped>(std::move(weights));
}

}  // namespace hone
