// bf16 to e4m3, with an fp32 scale for each block, laid out as cuBLAS wants it.
#pragma once

#include "common/kernels/cuda/device/arguments.h"

namespace hone::gpu {

inline constexpr int kFp8Block = 128;

// Blocks of 1 by 128. The padding becomes zeros.
struct QuantizeActivations {
  int rows;
  int padded_rows;
  int columns;
  int padded_columns;
  Rows<const Bf16> in;
  uint8_t* out;   // [padded_rows, padded_columns]
  float* scales;  // [padded_columns / 128, padded_rows]
};

// Blocks of 128 by 128.
struct QuantizeWeight {
  int rows;
  int columns;
  const Bf16* in;
  bool transposed;  // `in` is [columns, rows]
  Rows<uint8_t> out;
  Rows<float> scales;  // [rows / 128, columns / 128]
};

cudaError_t Run(const QuantizeActivations& arguments, cudaStream_t stream);
cudaError_t Run(const QuantizeWeight& arguments, cudaStream_t stream);

}  // namespace hone::gpu
