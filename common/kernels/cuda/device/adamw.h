// The optimizer's two passes over a flat buffer, whose size is a multiple of 8.
#pragma once

#include "common/kernels/adamw_factors.h"
#include "common/kernels/cuda/device/arguments.h"

namespace hone::gpu {

struct AddSquares {
  int64_t size;
  const float* values;
  double* total;
};

// Scales the gradient, updates the weights and their bf16 copy, and clears the gradient.
struct AdamWUpdate {
  int64_t size;
  float* master;
  float* grad;
  float* first_moment;
  float* second_moment;
  Bf16* value;
  AdamWFactors factors;
};

// The same, with moments in the format of reference/moment_codes.h.
struct AdamW8BitUpdate {
  struct Moment {
    uint8_t* codes;
    float* absmax;
  };

  int64_t size;
  float* master;
  float* grad;
  Moment first_moment;
  Moment second_moment;
  Bf16* value;
  const float* tables;
  AdamWFactors factors;
};

cudaError_t Run(const AddSquares& arguments, cudaStream_t stream);
cudaError_t Run(const AdamWUpdate& arguments, cudaStream_t stream);
cudaError_t Run(const AdamW8BitUpdate& arguments, cudaStream_t stream);

}  // namespace hone::gpu
