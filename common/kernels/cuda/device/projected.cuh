// Reads a linear layer's output and adds its bias and LoRA term on the way, in fp32.
//
// A warp takes tiles of 16 rows by 32 columns. A lane holds eight consecutive columns of two rows,
// which is both one vector load and, with B's rows shuffled to match, what four products give it.
#pragma once

#include <type_traits>

#include "common/kernels/cuda/device/warp.cuh"

namespace hone::gpu {

inline constexpr int kTileRows = 16;
inline constexpr int kTileColumns = 32;

// A lane's two rows. Past the end it reads the last row again, and must not write.
struct LaneRows {
  int index[2];
  bool live[2];

  __device__ LaneRows(int begin, int end) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      live[half] = begin + Quad() + 8 * half < end;
      index[half] = live[half] ? begin + Quad() + 8 * half : end - 1;
    }
  }
};

// This lane's first column in the tile that is `tile` on from column `first`.
__device__ inline int LaneColumn(int first, int tile) {
  return first + tile * kTileColumns + 8 * QuadLane();
}

// The usual ranks are compiled apart: their addresses are constants, which frees many registers.
inline constexpr int kAnyRank = -1;

template <typename Launcher>
cudaError_t WithRank(const ProjectedRows& in, const Launcher& launch) {
  if (in.rank == 0) return launch(std::integral_constant<int, 0>());
  if (in.rank == 16) return launch(std::integral_constant<int, 16>());
  return launch(std::integral_constant<int, kAnyRank>());
}

// A column that no adapter covers takes none of the first module's term, so that loads never
// branch.
struct ModuleAt {
  const Bf16* b;  // from the column's row on
  int first_rank = 0;
  float scale = 0;

  __device__ ModuleAt(const ProjectedRows& in, int column, int rank) : b(in.modules[0].b) {
    int row = 0;
#pragma unroll
    for (int i = 0; i < kMostModules; ++i) {
      if (column < in.modules[i].begin || column >= in.modules[i].end) continue;
      b = in.modules[i].b;
      row = column - in.modules[i].begin;
      first_rank = i * rank;
      scale = in.scale;
    }
    b += row * rank;
  }
};

// In a decode step B comes from memory, and can be on its way while the product is still running.
template <int kRank>
__device__ void PrefetchAdapter(const ProjectedRows& in, int first, int columns) {
  const int rank = kRank == kAnyRank ? in.rank : kRank;
  if (rank > 0) PrefetchRun(ModuleAt(in, first, rank).b, columns * rank);
}

// Loads `kSpans` runs of `kTiles` tiles, `span_stride` columns apart. A run lies in one module.
template <int kRank, int kSpans, int kTiles>
__device__ __forceinline__ void LoadProjected(const ProjectedRows& in, const LaneRows& rows,
                                              int first, int span_stride,
                                              Floats (&out)[kSpans * kTiles][2]) {
  uint4 values[kSpans * kTiles][2];
#pragma unroll
  for (int tile = 0; tile < kSpans * kTiles; ++tile) {
    const int column = LaneColumn(first + tile / kTiles * span_stride, tile % kTiles);
    values[tile][0] = LoadBits(in.value[rows.index[0]] + column);
    values[tile][1] = LoadBits(in.value[rows.index[1]] + column);
  }

  const int rank = kRank == kAnyRank ? in.rank : kRank;
  float sums[kSpans * kTiles][4][4] = {};
  float scales[kSpans] = {};
  const auto add_sixteen = [&](int step) {
    const bool inside = kRank != kAnyRank || step + 4 * QuadLane() < rank;
    const int k = inside ? step + 4 * QuadLane() : 0;
    const auto four = [](const Bf16* at) { return *reinterpret_cast<const uint2*>(at); };
    uint2 low_rank[kSpans][2];
    uint2 b[kSpans][4 * kTiles];
#pragma unroll
    for (int span = 0; span < kSpans; ++span) {
      const ModuleAt module(in, first + span * span_stride, rank);
      scales[span] = module.scale;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        low_rank[span][half] = four(in.low_rank[rows.index[half]] + module.first_rank + k);
        if (!inside) low_rank[span][half] = {};
      }
      const Bf16* lane_b = module.b + ((Quad() / 2 * 8 + Quad() % 2) * rank + k);
#pragma unroll
      for (int i = 0; i < 4 * kTiles; ++i) {
        b[span][i] = four(lane_b + (i / 4 * kTileColumns + i % 4 * 2) * rank);
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * kSpans * kTiles; ++i) {
      const int span = i / (4 * kTiles);
      Mma(low_rank[span][0], low_rank[span][1], b[span][i % (4 * kTiles)], sums[i / 4][i % 4]);
    }
  };
  if constexpr (kRank == 16) {
    add_sixteen(0);
  } else {
#pragma unroll 1
    for (int step = 0; step < rank; step += 16) add_sixteen(step);
  }

#pragma unroll
  for (int tile = 0; tile < kSpans * kTiles; ++tile) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Floats value = Unpack(values[tile][half]);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        out[tile][half][i] = value[i] + scales[tile / kTiles] * sums[tile][i / 2][2 * half + i % 2];
      }
    }
  }
  if (in.bias == nullptr) return;
#pragma unroll
  for (int tile = 0; tile < kSpans * kTiles; ++tile) {
    const Floats bias =
        Load(in.bias + LaneColumn(first + tile / kTiles * span_stride, tile % kTiles));
#pragma unroll
    for (int i = 0; i < 16; ++i) out[tile][i / 8][i % 8] += bias[i % 8];
  }
}

}  // namespace hone::gpu
