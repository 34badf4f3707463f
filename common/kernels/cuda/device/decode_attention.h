// One decode step's attention over the paged KV cache. Its sizes come from the plan on the device,
// so a CUDA graph can replay it for any batch that fits.
#pragma once

#include "common/kernels/cuda/device/arguments.h"
#include "common/kernels/plans/decode_plan.h"

namespace hone::gpu {

struct DecodeAttention {
  int rows;
  int share_count;
  Heads heads;
  const DecodeShare* shares;
  const DecodePart* parts;
  const DecodeMerge* merges;  // a row with no parts gets zeros
  const int32_t* pages;
  Rows<const Bf16> q;
  KvCache cache;
  float* partial_out;  // [partials, heads, dim], scratch
  float* partial_lse;  // [partials, heads], scratch, to base 2
  Rows<Bf16> out;
};

// How many warps a multiprocessor holds at once.
cudaError_t ResidentDecodeWarps(int dim, int& warps);

cudaError_t Run(const DecodeAttention& arguments, cudaStream_t stream);

}  // namespace hone::gpu
