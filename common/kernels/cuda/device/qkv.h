// Splits the fused projection into heads, with QK-norm, RoPE and the write to the KV cache.
#pragma once

#include "common/kernels/cuda/device/arguments.h"

namespace hone::gpu {

struct QkvInput {
  int rows;
  Heads heads;
  ProjectedRows fused;
  NormWeight q_norm;  // either may have no value
  NormWeight k_norm;
  const float* cos;  // [rows, dim / 2]
  const float* sin;
};

struct QkvForward {
  QkvInput in;
  Rows<Bf16> q;
  Rows<Bf16> k;
  Rows<Bf16> v;
  const int64_t* slots;  // null leaves the cache alone
  KvCache cache;
};

struct QkvBackward {
  QkvInput in;
  Rows<const Bf16> grad_q;
  Rows<const Bf16> grad_k;
  Rows<const Bf16> grad_v;
  Rows<Bf16> grad_fused;
};

cudaError_t Run(const QkvForward& arguments, cudaStream_t stream);
cudaError_t Run(const QkvBackward& arguments, cudaStream_t stream);

}  // namespace hone::gpu
