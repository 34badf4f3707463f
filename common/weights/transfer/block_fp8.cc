#include "common/weights/transfer/block_fp8.h"

#include <span>

#include "common/kernels/layouts.h"

namespace hone {
namespace {

using at::Tensor;

constexpr int64_t kSide = 128;
constexpr double kLargest = 448;
constexpr double kLeastScale = 1e-12;

Tensor Unpadded(const Tensor& blocks, const Tensor& matrix) {
  return blocks.flatten(-4, -3)
      .flatten(-2)
      .narrow(-2, 0, matrix.size(-2))
      .narrow(-1, 0, matrix.size(-1));
}

// A copy in fp32, padded with zeros: [..., block rows, 128, block columns, 128].
Tensor Blocks(const Tensor& matrix) {
  std::vector<int64_t> shape = ScalesShape(matrix.sizes());
  shape.insert(shape.end() - 1, kSide);
  shape.push_back(kSide);
  Tensor blocks = at::zeros(shape, matrix.options().dtype(at::kFloat));
  Unpadded(blocks, matrix).copy_(matrix);
  return blocks;
}

}  // namespace

BlockFp8 ToBlockFp8(const Tensor& matrix) {
  const Tensor blocks = Blocks(matrix);
  const Tensor scales =
      (blocks.abs().amax({-3, -1}, /*keepdim=*/true) / kLargest).clamp_min_(kLeastScale);
  blocks.div_(scales).clamp_(-kLargest, kLargest);
  return {Unpadded(blocks, matrix).to(at::kFloat8_e4m3fn), scales.squeeze({-3, -1})};
}

Tensor Widen(const BlockFp8& matrix) {
  const Tensor blocks = Blocks(matrix.codes);
  blocks.mul_(matrix.scales.unsqueeze(-1).unsqueeze(-3));
  return Unpadded(blocks, matrix.codes);
}

std::vector<int64_t> ScalesShape(at::IntArrayRef matrix) {
  std::vector<int64_t> counts = matrix.vec();
  for (int64_t& size : std::span(counts).last(2)) size = CeilDiv(size, kSide);
  return counts;
}

}  // namespace hone
