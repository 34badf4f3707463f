// A matrix as FP8 (e4m3), with one scale for each block of 128 x 128. Dimensions before its last
// two hold several.
#pragma once

#include <ATen/ATen.h>

#include <vector>

#include "common/hub/stored_names.h"

namespace hone {

struct BlockFp8 {
  at::Tensor codes;   // [rows, columns]
  at::Tensor scales;  // fp32 multipliers, [rows / 128, columns / 128] rounded up
};

// Both work on their argument's device. Widen gives fp32.
BlockFp8 ToBlockFp8(const at::Tensor& matrix);
at::Tensor Widen(const BlockFp8& matrix);

std::vector<int64_t> ScalesShape(at::IntArrayRef matrix);

}  // namespace hone
