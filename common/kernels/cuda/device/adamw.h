// The optimizer's two passes over a flat buffer, whose size is a multiple of 8.
#pragma once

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
  float grad_scale;
  float decay;       // lr * weight_decay
  float first_rate;  // 1 - beta1
  float second_rate;
  float step_size;          // lr over the first moment's bias correction
  float second_correction;  // the inverse root of the second's
  float epsilon;
};

cudaError_t Run(const AddSquares& arguments, cudaStream_t stream);
cudaError_t Run(const AdamWUpdate& arguments, cudaStream_t stream);

}  // namespace hone::gpu
