// A matrix as FP8 (e4m3), with one scale for each block of 128 x 128.
#pragma once

#include <ATen/ATen.h>

#include <string>
#include <vector>

namespace hone {

struct BlockFp8 {
  at::Tensor codes;   // [rows, columns]
  at::Tensor scales;  // fp32 multipliers, [rows / 128, columns / 128] rounded up
};

// Both work on their argument's device. Widen gives fp32.
BlockFp8 ToBlockFp8(const at::Tensor& matrix);
at::Tensor Widen(const BlockFp8& matrix);

// As FP8 checkpoints name them.
inline std::string ScalesName(const std::string& weight) { return weight + "_scale_inv"; }
std::vector<int64_t> ScalesShape(at::IntArrayRef matrix);

}  // namespace hone
