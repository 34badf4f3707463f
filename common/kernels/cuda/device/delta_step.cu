#include "common/kernels/cuda/device/delta_step.h"

#include "common/kernels/cuda/device/launch.cuh"
#include "common/kernels/cuda/device/warp.cuh"

namespace hone::gpu {
namespace {

constexpr int kWarps = 8;
constexpr int kWarpRows = kDeltaDim / kWarps;

__device__ float Widen(Bf16 x) { return __uint_as_float(uint32_t{x.bits} << 16); }

// SiLU of one channel's convolution. It moves the channel's history on by a token.
__device__ float Convolve(const DeltaStepPass& p, int row, int channel) {
  const int channels = (2 * p.key_heads + p.value_heads) * kDeltaDim;
  const Bf16* from = p.history + p.from[row] * kDeltaHistory * channels + channel;
  Bf16* to = p.history + p.to[row] * kDeltaHistory * channels + channel;
  Bf16 window[kDeltaHistory + 1];
  float sum = 0;
#pragma unroll
  for (int tap = 0; tap <= kDeltaHistory; ++tap) {
    window[tap] = tap < kDeltaHistory ? from[tap * channels] : p.input[row][channel];
    sum += Widen(window[tap]) * Widen(p.taps[channel * (kDeltaHistory + 1) + tap]);
  }
#pragma unroll
  for (int tap = 0; tap < kDeltaHistory; ++tap) to[tap * channels] = window[tap + 1];
  return sum / (1 + expf(-sum));
}

__device__ void AddScaled(float4& sum, float factor, float4 x) {
  sum = {sum.x + factor * x.x, sum.y + factor * x.y, sum.z + factor * x.z, sum.w + factor * x.w};
}

// A block has one key head of one sequence, so no other touches its channels. It keeps each value
// head's state in registers, a warp some rows and a lane four columns, and so moves it just once
// each way.
__global__ void __launch_bounds__(32 * kWarps) DeltaStep(DeltaStepPass p) {
  __shared__ float units[2][kDeltaDim];  // q and k
  __shared__ float squares[kWarps];
  __shared__ __align__(16) float partial[kWarps][kDeltaDim];
  __shared__ __align__(16) float written[kDeltaDim];
  AwaitEarlierKernels();
  const int row = blockIdx.x;
  const int is_key = threadIdx.x / kDeltaDim;
  const int column = threadIdx.x % kDeltaDim;

  const float own = Convolve(p, row, (is_key * p.key_heads + blockIdx.y) * kDeltaDim + column);
  const float warp_squares = LaneSum(own * own);
  if (Lane() == 0) squares[Warp()] = warp_squares;
  __syncthreads();
  float length = 1e-6F;
  for (int warp = 0; warp < kWarps / 2; ++warp) length += squares[is_key * kWarps / 2 + warp];
  units[is_key][column] = own * rsqrtf(length) * (is_key ? 1 : kScoreScale<kDeltaDim>);

  const auto column_sum = [&] {
    float sum = 0;
    for (int warp = 0; warp < kWarps; ++warp) sum += partial[warp][column];
    return sum;
  };
  const int sharing = p.value_heads / p.key_heads;
  const Bf16* gates = p.input[row] + 2 * (p.key_heads + p.value_heads) * kDeltaDim;
  for (int head = blockIdx.y * sharing; head < (blockIdx.y + 1) * sharing; ++head) {
    const auto place = [&](int64_t slot) {
      const int64_t first_row = (slot * p.value_heads + head) * kDeltaDim + Warp() * kWarpRows;
      return reinterpret_cast<float4*>(p.matrices + first_row * kDeltaDim) + Lane();
    };
    const float4* from = place(p.from[row]);
    float4 state[kWarpRows];
#pragma unroll
    for (int i = 0; i < kWarpRows; ++i) state[i] = __ldcs(from + 32 * i);
    const float value =
        is_key ? 0 : Convolve(p, row, (2 * p.key_heads + head) * kDeltaDim + column);
    const float beta = 1 / (1 + expf(-Widen(gates[head])));
    const float step = Widen(gates[p.value_heads + head]) + p.step_bias[head];
    const float decay = expf(-expf(p.decay_log[head]) * (step > 20 ? step : log1pf(expf(step))));
    __syncthreads();

    float4 sum = {};
#pragma unroll
    for (int i = 0; i < kWarpRows; ++i) AddScaled(sum, units[1][Warp() * kWarpRows + i], state[i]);
    reinterpret_cast<float4*>(partial[Warp()])[Lane()] = sum;
    __syncthreads();
    if (!is_key) written[column] = beta * (value - decay * column_sum());
    __syncthreads();

    const float4 change = reinterpret_cast<const float4*>(written)[Lane()];
    float4* to = place(p.to[row]);
    sum = {};
#pragma unroll
    for (int i = 0; i < kWarpRows; ++i) {
      float4 next = {};
      AddScaled(next, decay, state[i]);
      AddScaled(next, units[1][Warp() * kWarpRows + i], change);
      __stcs(to + 32 * i, next);
      AddScaled(sum, units[0][Warp() * kWarpRows + i], next);
    }
    reinterpret_cast<float4*>(partial[Warp()])[Lane()] = sum;
    __syncthreads();
    if (is_key) continue;
    p.out[(int64_t{row} * p.value_heads + head) * kDeltaDim + column] = {
        __bfloat16_as_ushort(__float2bfloat16(column_sum()))};
  }
}

}  // namespace

cudaError_t Run(const DeltaStepPass& p, cudaStream_t stream) {
  return Launch<DeltaStep>(dim3(p.rows, p.key_heads), 32 * kWarps, stream, p);
}

}  // namespace hone::gpu
