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

// Of the eight weights from `at` on.
template <typename Arguments>
__device__ void Update(const Arguments& p, int64_t at, Floats& first, Floats& second) {
  const AdamWFactors& f = p.factors;
  const Floats grad = Load(p.grad + at);
  Floats weight = Load(p.master + at);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float g = grad[i] * f.grad_scale;
    first[i] += f.first_rate * (g - first[i]);
    second[i] += f.second_rate * (g * g - second[i]);
    weight[i] -= weight[i] * f.decay +
                 f.step_size * first[i] / (sqrtf(second[i]) * f.second_correction + f.epsilon);
  }
  Store(weight, p.master + at);
  Store(weight, p.value + at);
  Store({}, p.grad + at);
}

__global__ void AdamW(AdamWUpdate p) {
  AwaitEarlierKernels();
  const int64_t at = 8 * (int64_t{blockIdx.x} * kThreads + threadIdx.x);
  if (at >= p.size) return;
  Floats first = Load(p.first_moment + at);
  Floats second = Load(p.second_moment + at);
  Update(p, at, first, second);
  Store(first, p.first_moment + at);
  Store(second, p.second_moment + at);
}

struct CodeTable {
  float levels[kMomentCodes];
  float bounds[kMomentCodes];
};

__device__ Floats Decode(const AdamW8BitUpdate::Moment& moment, int64_t at,
                         const CodeTable& table) {
  const uint64_t codes = *reinterpret_cast<const uint64_t*>(moment.codes + at);
  const float absmax = moment.absmax[at / kMomentBlock];
  Floats x;
#pragma unroll
  for (int i = 0; i < 8; ++i) x[i] = table.levels[(codes >> 8 * i) & 0xff] * absmax;
  return x;
}

// The whole warp calls it. A lane past the end is not `present`, and brings zeros.
__device__ void Encode(const Floats& x, const CodeTable& table, bool present, int64_t at,
                       const AdamW8BitUpdate::Moment& moment) {
  const float absmax = LaneMax(LargestMagnitude(x));
  if (!present) return;
  const float inverse = 1 / fmaxf(absmax, kLeastAbsmax);
  uint64_t codes = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    uint32_t code = 0;
#pragma unroll
    for (int step = kMomentCodes / 2; step > 0; step /= 2) {
      if (x[i] * inverse > table.bounds[code + step - 1]) code += step;
    }
    codes |= uint64_t{code} << 8 * i;
  }
  *reinterpret_cast<uint64_t*>(moment.codes + at) = codes;
  if (Lane() == 0) moment.absmax[at / kMomentBlock] = absmax;
}

// A warp takes one block of the moments.
__global__ void AdamW8Bit(AdamW8BitUpdate p) {
  static_assert(kMomentBlock == 32 * 8 && kMomentCodes == kThreads);
  __shared__ CodeTable tables[2];
  AwaitEarlierKernels();
  for (int i = 0; i < 2; ++i) {
    tables[i].levels[threadIdx.x] = p.tables[2 * i * kMomentCodes + threadIdx.x];
    tables[i].bounds[threadIdx.x] = p.tables[(2 * i + 1) * kMomentCodes + threadIdx.x];
  }
  __syncthreads();
  const int64_t at = 8 * (int64_t{blockIdx.x} * kThreads + threadIdx.x);
  const bool present = at < p.size;
  Floats first = {};
  Floats second = {};
  if (present) {
    first = Decode(p.first_moment, at, tables[0]);
    second = Decode(p.second_moment, at, tables[1]);
    Update(p, at, first, second);
  }
  Encode(first, tables[0], present, at, p.first_moment);
  Encode(second, tables[1], present, at, p.second_moment);
}

}  // namespace

cudaError_t Run(const AddSquares& p, cudaStream_t stream) {
  return Launch<SumSquares>(CeilDiv<int64_t>(p.size, kThreads * kSquaresPerThread), kThreads,
                            stream, p);
}

cudaError_t Run(const AdamWUpdate& p, cudaStream_t stream) {
  return Launch<AdamW>(CeilDiv<int64_t>(p.size, 8 * kThreads), kThreads, stream, p);
}

cudaError_t Run(const AdamW8BitUpdate& p, cudaStream_t stream) {
  return Launch<AdamW8Bit>(CeilDiv<int64_t>(p.size, 8 * kThreads), kThreads, stream, p);
}

}  // namespace hone::gpu
