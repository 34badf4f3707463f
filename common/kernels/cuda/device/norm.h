// The residual addition with RMSNorm. The width is a multiple of kColumnStep.
#pragma once

#include "common/kernels/cuda/device/arguments.h"

namespace hone::gpu {

struct NormForward {
  int rows;
  int width;
  Rows<const Bf16> residual;
  ProjectedRows delta;  // with no value, `sum` is not written
  NormWeight weight;
  Rows<Bf16> sum;
  Rows<Bf16> normed;
};

struct NormBackward {
  int rows;
  int width;
  Rows<const Bf16> grad_normed;
  Rows<const Bf16> grad_sum;  // may be null
  Rows<const Bf16> sum;
  NormWeight weight;
  Rows<Bf16> grad;
  float* inverse_rms;  // [rows], scratch
};

cudaError_t Run(const NormForward& arguments, cudaStream_t stream);
cudaError_t Run(const NormBackward& arguments, cudaStream_t stream);

}  // namespace hone::gpu
