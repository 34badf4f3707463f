#include "common/kernels/cuda/device/adamw.h"

#include "common/kernels/cuda/device/launch.cuh"
#include "common/kernels/cuda/device/warp.cuh"
#include "common/kernels/layouts.h"

namespace hone::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kSquaresPerThread = 128;

__global__ void SumSquares(AddSquares p) {
  AwaitEarlierKernels();
  const int64_t first = int64_t{blockIdx.x} * kThreads * kSquaresPerThread + 8 * threadIdx.x;
  float sum = 0;
#pragma unroll 4
  for (int i = 0; i < kSquaresPerThread; i += 8) {
    const int64_t at = first + i * kThreads;
    const Floats x = at < p.size ? Load(p.values + at) : Floats{};
    sum += Dot(x, x);
  }
  sum = LaneSum(sum);
  if (Lane() == 0) atomicAdd(p.total, sum);
}

__global__ void AdamW(AdamWUpdate p) {
  AwaitEarlierKernels();
  const int64_t at = 8 * (int64_t{blockIdx.x} * kThreads + threadIdx.x);
  if (at >= p.size) return;
  const Floats grad = Load(p.grad + at);
  Floats weight = Load(p.master + at);
  Floats first = Load(p.first_moment + at);
  Floats second = Load(p.second_moment + at);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float g = grad[i] * p.grad_scale;
    first[i] += p.first_rate * (g - first[i]);
    second[i] += p.second_rate * (g * g - second[i]);
    weight[i] -= weight[i] * p.decay +
                 p.step_size * first[i] / (sqrtf(second[i]) * p.second_correction + p.epsilon);
  }
  Store(weight, p.master + at);
  Store(weight, p.value + at);
  Store(first, p.first_moment + at);
  Store(second, p.second_moment + at);
  Store({}, p.grad + at);
}

}  // namespace

cudaError_t Run(const AddSquares& p, cudaStream_t stream) {
  return Launch<SumSquares>(CeilDiv<int64_t>(p.size, kThreads * kSquaresPerThread), kThreads,
                            stream, p);
}

cudaError_t Run(const AdamWUpdate& p, cudaStream_t stream) {
  return Launch<AdamW>(CeilDiv<int64_t>(p.size, 8 * kThreads), kThreads, stream, p);
}

}  // namespace hone::gpu
