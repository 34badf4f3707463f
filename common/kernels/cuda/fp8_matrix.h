// A matrix whose products run in FP8 on Hopper, with a scale for each 128 by 128 block of it and
// each 128 values of the other side.
#pragma once

#include "common/kernels/matrix.h"

namespace hone::gpu {

// Both sizes are multiples of 128. One that is not frozen is quantized anew for each product.
std::unique_ptr<Matrix> Fp8Matrix(Tensor weight, bool frozen);

}  // namespace hone::gpu
