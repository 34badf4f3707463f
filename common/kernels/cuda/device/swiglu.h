// silu(gate) * up. The width, of each of the two, is a multiple of kColumnStep.
#pragma once

#include "common/kernels/cuda/device/arguments.h"

namespace hone::gpu {

struct SwiGluPass {
  int rows;
  int width;
  ProjectedRows gate_up;
  Rows<const Bf16> grad;  // null for the forward pass
  Rows<Bf16> out;         // the result, or the gradient of gate and up
};

cudaError_t Run(const SwiGluPass& arguments, cudaStream_t stream);

}  // namespace hone::gpu
