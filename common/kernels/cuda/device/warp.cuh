// What a thread and its warp can do: vectors of eight values, reductions, copies and products.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp8.h>

#include "common/kernels/cuda/device/arguments.h"

namespace hone::gpu {

inline constexpr unsigned kWholeWarp = 0xffffffff;
inline constexpr float kLog2E = 1.4426950408889634F;
inline constexpr float kLargestFp8 = 448;
// Below any real score, but finite, so that a difference of two is never NaN.
inline constexpr float kLowestScore = -1e30F;

// The inverse root of the head size.
template <int kDim>
inline constexpr float kScoreScale =
    kDim == 64 ? 0.125F : (kDim == 128 ? 0.08838834764831845F : 0.0625F);

__device__ inline int Lane() { return threadIdx.x % 32; }
__device__ inline int Warp() { return threadIdx.x / 32; }
// In a tensor-core product, a quad of lanes holds rows `Quad()` and `Quad() + 8`.
__device__ inline int Quad() { return Lane() / 4; }
__device__ inline int QuadLane() { return threadIdx.x % 4; }

// Over each run of `kLanes` lanes, `kStride` apart.
template <int kLanes = 32, int kStride = 1>
__device__ float LaneSum(float x) {
#pragma unroll
  for (int step = kLanes / 2; step > 0; step /= 2) {
    x += __shfl_xor_sync(kWholeWarp, x, step * kStride);
  }
  return x;
}

template <int kLanes = 32>
__device__ float LaneMax(float x) {
#pragma unroll
  for (int step = kLanes / 2; step > 0; step /= 2) {
    x = fmaxf(x, __shfl_xor_sync(kWholeWarp, x, step));
  }
  return x;
}

__device__ inline float Exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

__device__ inline uint32_t PackPair(float low, float high) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
  return *reinterpret_cast<const uint32_t*>(&pair);
}

struct Floats {
  float v[8];

  __device__ float& operator[](int i) { return v[i]; }
  __device__ float operator[](int i) const { return v[i]; }
};

__device__ inline Floats Unpack(uint4 bits) {
  const uint32_t pairs[4] = {bits.x, bits.y, bits.z, bits.w};
  Floats x;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    x[2 * i] = __uint_as_float(pairs[i] << 16);
    x[2 * i + 1] = __uint_as_float(pairs[i] & 0xffff0000);
  }
  return x;
}

__device__ inline uint4 Pack(const Floats& x) {
  return {PackPair(x[0], x[1]), PackPair(x[2], x[3]), PackPair(x[4], x[5]), PackPair(x[6], x[7])};
}

__device__ inline uint2 PackFp8(const Floats& x, float factor) {
  const auto four = [&](int i) {
    return __nv_fp8x4_e4m3(
               float4{x[i] * factor, x[i + 1] * factor, x[i + 2] * factor, x[i + 3] * factor})
        .__x;
  };
  return {four(0), four(4)};
}

// What values of at most that size are divided by, to fill the range of e4m3.
__device__ inline float Fp8Scale(float largest) { return fmaxf(largest, 1e-30F) / kLargestFp8; }

__device__ inline float LargestMagnitude(const Floats& x, float largest = 0) {
#pragma unroll
  for (int i = 0; i < 8; ++i) largest = fmaxf(largest, fabsf(x[i]));
  return largest;
}

__device__ inline float Dot(const Floats& a, const Floats& b) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) sum += a[i] * b[i];
  return sum;
}

__device__ inline uint4 LoadBits(const Bf16* at) { return *reinterpret_cast<const uint4*>(at); }
__device__ inline Floats Load(const Bf16* at) { return Unpack(LoadBits(at)); }
__device__ inline Floats Load(const float* at) {
  const float4 a = *reinterpret_cast<const float4*>(at);
  const float4 b = *reinterpret_cast<const float4*>(at + 4);
  return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

__device__ inline void Store(const Floats& x, Bf16* at) { *reinterpret_cast<uint4*>(at) = Pack(x); }
__device__ inline void Store(const Floats& x, float* at) {
  *reinterpret_cast<float4*>(at) = {x[0], x[1], x[2], x[3]};
  *reinterpret_cast<float4*>(at + 4) = {x[4], x[5], x[6], x[7]};
}

// Brings a line into L2. It is safe at any time, even while the line is being written.
__device__ inline void Prefetch(const void* at) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
}

// The warp does that for a run of values.
template <typename T>
__device__ void PrefetchRun(const T* first, int count) {
  for (int i = Lane() * (64 / sizeof(T)); i < count; i += 32 * (64 / sizeof(T)))
    Prefetch(first + i);
}

__device__ inline uint32_t SharedAddress(const void* at) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(at));
}

// Starts a copy from global to shared memory. If not `present`, it writes zeros and reads nothing.
template <int kBytes, bool kReadOnce = false>
__device__ void CopyAsync(uint32_t to, const void* from, bool present) {
  const int bytes = present ? kBytes : 0;
  if constexpr (kReadOnce && kBytes == 16) {
    // A stream larger than L2 would otherwise push out the next kernels' code and inputs.
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile(
        "cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(to),
        "l"(from), "r"(bytes), "l"(policy)
        : "memory");
  } else if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(to), "l"(from),
                 "n"(kBytes), "r"(bytes)
                 : "memory");
  }
}

__device__ inline void CommitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPendingGroups>
__device__ void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPendingGroups) : "memory");
}

// [16, 8] += [16, 16] * [16, 8]. `top` is of row Quad(), `bottom` of row Quad() + 8, and `b` of
// column Quad(). Which four of the 16 inner indexes a lane holds is free, if all three agree.
// A lane's sums are columns 2 * QuadLane() and the next, of the top row and then the bottom one.
__device__ inline void Mma(uint2 top, uint2 bottom, uint2 b, float (&sums)[4]) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(top.x), "r"(bottom.x), "r"(top.y), "r"(bottom.y), "r"(b.x), "r"(b.y));
}

}  // namespace hone::gpu
