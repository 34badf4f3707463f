#include "common/weights/transfer/block_fp8.h"

#include "common/kernels/layouts.h"

namespace hone {
namespace {

using at::Tensor;

constexpr int64_t kSide = 128;
constexpr double kLargest = 448;
constexpr double kLeastScale = 1e-12;

// A copy in fp32, padded with zeros: [block rows, 128, block columns, 128].
Tensor Blocks(const Tensor& matrix) {
  const std::vector<int64_t> counts = ScalesShape(matrix.sizes());
  const Tensor padded =
      at::zeros({counts[0] * kSide, counts[1] * kSide}, matrix.options().dtype(at::kFloat));
  padded.narrow(0, 0, matrix.size(0)).narrow(1, 0, matrix.size(1)).copy_(matrix);
  return padded.view({counts[0], kSide, counts[1], kSide});
}

Tensor Unpadded(const Tensor& blocks, at::IntArrayRef shape) {
  return blocks.view({blocks.size(0) * kSide, -1}).narrow(0, 0, shape[0]).narrow(1, 0, shape[1]);
}

}  // namespace

BlockFp8 ToBlockFp8(const Tensor& matrix) {
  const Tensor blocks = Blocks(matrix);
  const Tensor scales =
      (blocks.abs().amax({1, 3}, /*keepdim=*/true) / kLargest).clamp_min_(kLeastScale);
  blocks.div_(scales).clamp_(-kLargest, kLargest);
  return {Unpadded(blocks, matrix.sizes()).to(at::kFloat8_e4m3fn), scales.squeeze({1, 3})};
}

Tensor Widen(const BlockFp8& matrix) {
  const Tensor blocks = Blocks(matrix.codes);
  blocks.mul_(matrix.scales.unsqueeze(1).unsqueeze(3));
  return Unpadded(blocks, matrix.codes.sizes());
}

std::vector<int64_t> ScalesShape(at::IntArrayRef matrix) {
  std::vector<int64_t> counts;
  for (const int64_t size : matrix) counts.push_back(CeilDiv(size, kSide));
  return counts;
}

}  // namespace hone
