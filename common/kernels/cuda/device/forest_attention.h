// Attention over a whole forest of segments at once, for Hopper and head sizes 64 and 128.
//
// Tensors are contiguous [rows, heads, dim]. There are no atomic additions, so results repeat.
#pragma once

#include "common/kernels/cuda/device/arguments.h"
#include "common/kernels/plans/forest_plan.h"

namespace hone::gpu {

struct ForestForward {
  int rows;
  Heads heads;
  const int32_t* visible_ends;
  const KeyTile* tiles;
  const QueryBlock* query_blocks;
  int query_block_count;
  const Bf16* q;
  const Bf16* k;
  const Bf16* v;
  Bf16* out;
  float* lse;  // [heads, rows]
};

struct ForestBackward {
  ForestForward forward;
  const KeyBlock* key_blocks;
  int key_block_count;
  const KeySum* key_sums;
  int key_sum_count;
  const Bf16* grad;
  float* mean_grad;  // [heads, rows], scratch
  float* partials;   // [partials, key or value, kForestBlockRows, kv_heads, dim], scratch
  Bf16* grad_q;
  Bf16* grad_k;
  Bf16* grad_v;
};

// Whether this device and this build have the kernels.
bool HasForestAttention();

cudaError_t Run(const ForestForward& arguments, cudaStream_t stream);
cudaError_t Run(const ForestBackward& arguments, cudaStream_t stream);

}  // namespace hone::gpu
