#include "common/kernels/cuda/device/merge.h"

#include "common/kernels/cuda/device/launch.cuh"
#include "common/kernels/cuda/device/warp.cuh"

namespace hone::gpu {
namespace {

constexpr int kThreads = 128;

// A block has one row.
__global__ void Merge(MergeAttention p) {
  AwaitEarlierKernels();
  const int64_t from = blockIdx.x;
  const int64_t to = p.rows[from];
  const int width = p.heads * p.dim;
  const auto part_lse = [&](int64_t head) { return p.part_lse[head * p.part_rows + from]; };
  for (int column = 8 * threadIdx.x; column < width; column += 8 * kThreads) {
    const int64_t head = column / p.dim;
    const float share = 1 / (1 + __expf(p.lse[head * p.total_rows + to] - part_lse(head)));
    const Floats part = Load(p.part_out + from * width + column);
    Floats out = Load(p.out + to * width + column);
#pragma unroll
    for (int i = 0; i < 8; ++i) out[i] += share * (part[i] - out[i]);
    Store(out, p.out + to * width + column);
  }
  __syncthreads();
  for (int64_t head = threadIdx.x; head < p.heads; head += kThreads) {
    float& lse = p.lse[head * p.total_rows + to];
    lse = fmaxf(lse, part_lse(head)) + log1pf(__expf(-fabsf(lse - part_lse(head))));
  }
}

}  // namespace

cudaError_t Run(const MergeAttention& p, cudaStream_t stream) {
  return Launch<Merge>(p.part_rows, kThreads, stream, p);
}

}  // namespace hone::gpu
