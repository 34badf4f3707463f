// NF4 weights on a GPU: to bf16 for cuBLAS, or straight into the product of a decode step.
#pragma once

#include "common/kernels/cuda/device/arguments.h"
#include "common/kernels/nf4_view.h"

namespace hone::gpu {

// A run of the flattened module. Both its ends are multiples of 8.
struct DequantizeNf4 {
  Nf4View module;
  int64_t first;
  int64_t count;
  Bf16* out;
};

inline constexpr int kNf4MostTokens = 64;
// The columns, and each module's block, are multiples of this.
inline constexpr int kNf4Step = 64;

// out = scale * x * W^T, where W is the modules one above another. Its weights are rounded as
// DequantizeNf4 rounds them, so sampling and training see the same matrix.
struct MultiplyNf4 {
  Nf4View modules[kMostModules];
  int tokens;
  Rows<const Bf16> x;
  Rows<Bf16> out;  // one of these two, whose rows may start anywhere
  Rows<float> fp32_out;
  float scale;
  bool accumulate;
};

cudaError_t Run(const DequantizeNf4& arguments, cudaStream_t stream);
cudaError_t Run(const MultiplyNf4& arguments, cudaStream_t stream);

}  // namespace hone::gpu
