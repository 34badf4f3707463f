// Adds attention over further keys into the result so far, by their log-sum-exps.
#pragma once

#include "common/kernels/cuda/device/arguments.h"

namespace hone::gpu {

struct MergeAttention {
  int part_rows;
  int total_rows;
  int heads;
  int dim;                // a multiple of 8, at most 256
  const int64_t* rows;    // where each of the part's rows is in the total
  const Bf16* part_out;   // [part_rows, heads, dim]
  const float* part_lse;  // [heads, part_rows]
  Bf16* out;
  float* lse;
};

cudaError_t Run(const MergeAttention& arguments, cudaStream_t stream);

}  // namespace hone::gpu
