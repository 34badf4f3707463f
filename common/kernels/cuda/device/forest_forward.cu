#include "common/kernels/cuda/device/forest_walk.cuh"
#include "common/kernels/cuda/device/launch.cuh"

namespace hone::gpu {
namespace {

// Two blocks share a multiprocessor, so that one's softmax runs beside the other's products.
template <int kDim>
__global__ void __launch_bounds__(kForestThreads, 2)
    AttendForest(const __grid_constant__ ForestForward p) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  AwaitEarlierKernels();
  using Memory = ForestMemory<kDim, 1>;
  const QueryWalk<kDim, 1> walk = {p};
  const float factor = kLog2E * kScoreScale<kDim>;
  const uint32_t queries = SharedAddress(Memory::Own(0));
  walk.FetchOwn(0, p.q);

  Sums out[kDim / 64] = {};
  float highest[2] = {kLowestScore, kLowestScore};
  float total[2] = {};
  walk.ForEachTile(walk.FetchFirstKeys(), [&](uint32_t keys, uint32_t values, const auto& mask) {
    Sums scores;
    StartDots<kDim>(queries, keys, scores);
    AwaitProducts<0>(scores);
    mask(scores);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float now = -INFINITY;
#pragma unroll
      for (int i = 0; i < 16; ++i) now = fmaxf(now, scores[i / 2 * 4 + 2 * half + i % 2]);
      now = fmaxf(highest[half], LaneMax<4>(now) * factor);
      const float shrink = Exp2(highest[half] - now);
      highest[half] = now;
      total[half] *= shrink;
#pragma unroll
      for (int i = 0; i < kDim / 4; ++i) out[i / 16][i % 16 / 2 * 4 + 2 * half + i % 2] *= shrink;
    }
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      scores[i] = Exp2(scores[i] * factor - highest[Sums::Half(i)]);
      total[Sums::Half(i)] += scores[i];
    }
    Operand weights(scores);
    StartWeightedSum(weights, values, out);
    AwaitProducts<0>(out);
  });

  float inverse[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = LaneSum<4>(total[half]);
    inverse[half] = __fdividef(1, sum);
    if (!walk.Live(half) || QuadLane() != 0) continue;
    p.lse[walk.StatisticAt(half)] = (highest[half] + __log2f(sum)) * (1 / kLog2E);
  }
  StoreTile<kDim>(out, inverse, Memory::Own(0), p.out + walk.Offset(), walk.stride, walk.rows);
#else
  __trap();
#endif
}

}  // namespace

bool HasForestAttention() { return CompiledArchitecture<AttendForest<64>>() == 90; }

cudaError_t Run(const ForestForward& p, cudaStream_t stream) {
  return WithHeadDim<128>(p.heads.dim, [&](auto dim) {
    return Launch<AttendForest<dim.value>, ForestMemory<dim.value, 1>::kBytes>(
        dim3(p.heads.queries, p.query_block_count), kForestThreads, stream, p);
  });
}

}  // namespace hone::gpu
