// One token of each sequence through Gated DeltaNet: the convolution, the gates and the state.
#pragma once

#include "common/kernels/cuda/device/arguments.h"

namespace hone::gpu {

inline constexpr int kDeltaDim = 128;  // of keys and of values
inline constexpr int kDeltaHistory = 3;

struct DeltaStepPass {
  int rows;
  int key_heads;
  int value_heads;
  Rows<const Bf16> input;  // its rows need no alignment
  const Bf16* taps;        // [channels, kDeltaHistory + 1]
  const float* decay_log;
  const float* step_bias;
  const int64_t* from;  // slots
  const int64_t* to;
  float* matrices;
  Bf16* history;
  Bf16* out;  // [rows, value_heads, kDeltaDim]
};

cudaError_t Run(const DeltaStepPass& arguments, cudaStream_t stream);

}  // namespace hone::gpu
