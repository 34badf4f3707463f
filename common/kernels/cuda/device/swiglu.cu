#include "common/kernels/cuda/device/swiglu.h"

#include "common/kernels/cuda/device/launch.cuh"
#include "common/kernels/cuda/device/projected.cuh"
#include "common/kernels/layouts.h"

namespace hone::gpu {
namespace {

constexpr int kWarps = 4;

// A block's warps lie two by two, so that pairs share cache lines and pairs share rows of B.
template <int kRank, bool kBackward>
__global__ void __launch_bounds__(32 * kWarps) SwiGlu(SwiGluPass p) {
  const int first = blockIdx.x * kColumnStep + Warp() % 2 * kTileColumns;
  if (blockIdx.y == 0)
    PrefetchAdapter<kRank>(p.gate_up, first + Warp() / 2 * p.width, kTileColumns);
  AwaitEarlierKernels();
  const int begin = (blockIdx.y * 2 + Warp() / 2) * kTileRows;
  if (begin >= p.rows) return;
  const int column = LaneColumn(first, 0);
  const LaneRows rows(begin, p.rows);

  uint4 grads[2];
  if constexpr (kBackward) {
    grads[0] = LoadBits(p.grad[rows.index[0]] + column);
    grads[1] = LoadBits(p.grad[rows.index[1]] + column);
  }
  Floats in[2][2];
  LoadProjected<kRank, 2, 1>(p.gate_up, rows, first, p.width, in);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    Floats& gate = in[0][half];
    Floats& up = in[1][half];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float sigmoid = __fdividef(1, 1 + Exp2(-kLog2E * gate[i]));
      const float silu = gate[i] * sigmoid;
      if constexpr (kBackward) {
        const float grad = Unpack(grads[half])[i];
        gate[i] = grad * up[i] * (sigmoid + silu * (1 - sigmoid));
        up[i] = grad * silu;
      } else {
        gate[i] = silu * up[i];
      }
    }
    if (!rows.live[half]) continue;
    Store(gate, p.out[rows.index[half]] + column);
    if constexpr (kBackward) Store(up, p.out[rows.index[half]] + p.width + column);
  }
}

}  // namespace

cudaError_t Run(const SwiGluPass& p, cudaStream_t stream) {
  const dim3 blocks(p.width / kColumnStep, CeilDiv(p.rows, 2 * kTileRows));
  return WithRank(p.gate_up, [&](auto rank) {
    return p.grad.data == nullptr
               ? Launch<SwiGlu<rank.value, false>>(blocks, 32 * kWarps, stream, p)
               : Launch<SwiGlu<rank.value, true>>(blocks, 32 * kWarps, stream, p);
  });
}

}  // namespace hone::gpu
