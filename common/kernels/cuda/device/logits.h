// What is made of the logits, each in one pass over them. They are [rows, vocab], fp32.
#pragma once

#include "common/kernels/cuda/device/arguments.h"

namespace hone::gpu {

struct SampleTokens {
  int rows;
  int vocab;
  const float* logits;
  const float* temperatures;
  const float* uniforms;
  int64_t* ids;
  float* logprobs;
};

struct ScoreTargets {
  int rows;
  int vocab;
  const float* logits;
  const int64_t* targets;
  float temperature;
  float* logprobs;
  float* entropy;
  // A log-prob's gradient by its logits is slope_scale[row] * slope[row]. Both may be null.
  Bf16* slope;
  float* slope_scale;
};

cudaError_t Run(const SampleTokens& arguments, cudaStream_t stream);
cudaError_t Run(const ScoreTargets& arguments, cudaStream_t stream);

}  // namespace hone::gpu
