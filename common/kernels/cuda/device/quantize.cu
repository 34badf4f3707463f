#include "common/kernels/cuda/device/quantize.h"

#include "common/kernels/cuda/device/launch.cuh"
#include "common/kernels/cuda/device/warp.cuh"
#include "common/kernels/layouts.h"

namespace hone::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kRowLanes = kFp8Block / 8;
constexpr int kRowsAtOnce = kThreads / kRowLanes;
constexpr int kActivationSteps = 2;

__global__ void Activations(QuantizeActivations p) {
  AwaitEarlierKernels();
  const int blocks = p.padded_columns / kFp8Block;
  const int block = blockIdx.x % blocks;
  const int column = block * kFp8Block + threadIdx.x % kRowLanes * 8;
  const int first = blockIdx.x / blocks * kActivationSteps * kRowsAtOnce + threadIdx.x / kRowLanes;
  Floats x[kActivationSteps];
#pragma unroll
  for (int i = 0; i < kActivationSteps; ++i) {
    const int row = first + i * kRowsAtOnce;
    x[i] = row < p.rows && column < p.columns ? Load(p.in[row] + column) : Floats{};
  }
#pragma unroll
  for (int i = 0; i < kActivationSteps; ++i) {
    const int64_t row = first + i * kRowsAtOnce;
    const float scale = Fp8Scale(LaneMax<kRowLanes>(LargestMagnitude(x[i])));
    if (row >= p.padded_rows) continue;
    *reinterpret_cast<uint2*>(p.out + row * p.padded_columns + column) = PackFp8(x[i], 1 / scale);
    if (threadIdx.x % kRowLanes == 0) p.scales[int64_t{block} * p.padded_rows + row] = scale;
  }
}

__global__ void Weight(QuantizeWeight p) {
  AwaitEarlierKernels();
  __shared__ float warps[kThreads / 32];
  constexpr int kSteps = kFp8Block / kRowsAtOnce;
  const int64_t column = blockIdx.x * kFp8Block + threadIdx.x % kRowLanes * 8;
  const int64_t first = blockIdx.y * kFp8Block + threadIdx.x / kRowLanes * kSteps;
  Floats x[kSteps];
  static_assert(kSteps == 8, "a thread has a square, which it can read either way round");
  float largest = 0;
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    x[i] = Load(p.transposed ? p.in + (column + i) * p.rows + first
                             : p.in + (first + i) * p.columns + column);
    largest = LargestMagnitude(x[i], largest);
  }
  largest = LaneMax(largest);
  if (Lane() == 0) warps[Warp()] = largest;
  __syncthreads();
  const float scale = Fp8Scale(LaneMax(warps[Lane() % (kThreads / 32)]));
  if (threadIdx.x == 0) p.scales[blockIdx.y][blockIdx.x] = scale;
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    Floats row;
#pragma unroll
    for (int j = 0; j < 8; ++j) row[j] = p.transposed ? x[j][i] : x[i][j];
    *reinterpret_cast<uint2*>(p.out[static_cast<int>(first) + i] + column) =
        PackFp8(row, 1 / scale);
  }
}

}  // namespace

cudaError_t Run(const QuantizeActivations& p, cudaStream_t stream) {
  const int blocks =
      CeilDiv(p.padded_rows, kActivationSteps * kRowsAtOnce) * (p.padded_columns / kFp8Block);
  return Launch<Activations>(blocks, kThreads, stream, p);
}

cudaError_t Run(const QuantizeWeight& p, cudaStream_t stream) {
  return Launch<Weight>(dim3(p.columns / kFp8Block, p.rows / kFp8Block), kThreads, stream, p);
}

}  // namespace hone::gpu
