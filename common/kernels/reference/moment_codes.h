// The format of 8-bit moments, which is bitsandbytes': a value is its byte's level times the
// largest magnitude in its block. The levels span seven decades, and each decade has twice as many
// as the one below it.
#pragma once

#include <array>

#include "common/kernels/adamw_factors.h"
#include "common/kernels/kernels.h"

namespace hone {

// Ascending, and ending in 1. The first moment's are signed.
std::array<float, kMomentCodes> MomentLevels(bool is_signed);

// [2, 2, kMomentCodes]: for each moment its levels, and the largest value that each one stands for.
// That is the nearest level, except that a positive second moment never becomes 0: the next update
// would be divided by epsilon alone.
Tensor MomentTables();

AdamWFactors FactorsOf(const AdamWStep& step);

}  // namespace hone
