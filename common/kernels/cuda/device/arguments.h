// The plain types that CUDA kernels take, so that `.cu` files need no LibTorch header.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace hone::gpu {

struct Bf16 {
  uint16_t bits;
};

// A matrix whose rows are contiguous and start on 16 bytes. Null data stands for none.
template <typename T>
struct Rows {
  T* data = nullptr;
  int stride = 0;

  __host__ __device__ T* operator[](int row) const { return data + int64_t{row} * stride; }
};

inline constexpr int kMostModules = 3;
// Kernels that finish a linear layer's output take it this many columns at a time.
inline constexpr int kColumnStep = 64;

// A linear layer's output: value + bias + scale * low_rank * B^T.
struct ProjectedRows {
  struct Module {
    int begin = 0;
    int end = 0;
    const Bf16* b = nullptr;  // [end - begin, rank]
  };

  Rows<const Bf16> value;
  const Bf16* bias = nullptr;
  Rows<const Bf16> low_rank;
  Module modules[kMostModules];
  int rank = 0;  // a multiple of 8
  float scale = 0;
};

struct NormWeight {
  const Bf16* value = nullptr;
  float* grad = nullptr;
  float epsilon = 0;
  float offset = 0;  // added to each weight, except by the kernels of qkv.h
};

// Keys and values are [slots, kv_heads, dim]: bf16, or e4m3 if there are scales.
struct KvCache {
  void* keys = nullptr;
  void* values = nullptr;
  float* scales = nullptr;  // [slots, kv_heads, 2], for the key and the value
};

struct Heads {
  int queries = 0;
  int kv = 0;
  int dim = 0;      // 64, 128 or 256
  int sharing = 0;  // queries / kv
};

}  // namespace hone::gpu
