// A block of queries' walk over the keys that it sees, for the forward and the backward pass.
//
// Two warpgroups have 64 queries each, and share each tile of keys while the next is being copied.
#pragma once

#include "common/kernels/cuda/device/forest_attention.h"
#include "common/kernels/cuda/device/warpgroup.cuh"

namespace hone::gpu {

inline constexpr int kForestThreads = 256;

// `kOwnTiles` tiles for each warpgroup, two stages of two tiles, and two of 128 words.
template <int kDim, int kOwnTiles>
struct ForestMemory {
  static constexpr int kStagesAt = 2 * kOwnTiles * kTileBytes<kDim>;
  static constexpr int kWordsAt = kStagesAt + 4 * kTileBytes<kDim>;
  static constexpr int kBytes = kWordsAt + 2 * 128 * 4;

  __device__ static char* Base() {
    extern __shared__ __align__(1024) char memory[];
    return memory;
  }
  __device__ static char* Own(int index) {
    return Base() + (Warpgroup() * kOwnTiles + index) * kTileBytes<kDim>;
  }
  __device__ static uint32_t Staged(int step, int index) {
    return SharedAddress(Base()) + kStagesAt + (step % 2 * 2 + index) * kTileBytes<kDim>;
  }
  template <typename Word>
  __device__ static Word* Words(int step) {
    return reinterpret_cast<Word*>(Base() + kWordsAt) + step % 2 * 128;
  }
};

template <int kDim, int kOwnTiles>
struct QueryWalk {
  using Memory = ForestMemory<kDim, kOwnTiles>;

  const ForestForward& p;
  const int head = blockIdx.x;
  const QueryBlock block = p.query_blocks[blockIdx.y];
  const int first_row = block.begin + Warpgroup() * kForestTileRows;
  const int rows = min(block.end - first_row, kForestTileRows);  // may be negative
  const int stride = p.heads.queries * kDim;

  __device__ int64_t Offset() const { return int64_t{first_row} * stride + head * kDim; }
  __device__ int64_t StatisticAt(int half) const {
    return int64_t{head} * p.rows + first_row + TileRow() + 8 * half;
  }
  __device__ bool Live(int half) const { return TileRow() + 8 * half < rows; }

  __device__ void FetchOwn(int index, const Bf16* from) const {
    FetchTile<kDim, 128>(SharedAddress(Memory::Own(index)), from + Offset(), stride, rows);
  }

  __device__ __forceinline__ void FetchKeys(const KeyTile& tile, int step) const {
    const int64_t at = (int64_t{tile.begin} * p.heads.kv + head / p.heads.sharing) * kDim;
    FetchTile<kDim, kForestThreads>(Memory::Staged(step, 0), p.k + at, p.heads.kv * kDim,
                                    tile.rows);
    FetchTile<kDim, kForestThreads>(Memory::Staged(step, 1), p.v + at, p.heads.kv * kDim,
                                    tile.rows);
    if (threadIdx.x >= kForestTileRows) return;
    CopyAsync<4>(SharedAddress(Memory::template Words<int>(step) + threadIdx.x),
                 p.visible_ends + tile.begin + threadIdx.x, threadIdx.x < tile.rows);
  }

  __device__ __forceinline__ KeyTile FetchFirstKeys() const {
    const KeyTile first = p.tiles[block.first_tile];
    FetchKeys(first, 0);
    return first;
  }

  // From the first tile on, calls visit(keys, values, mask). mask(scores) hides what a query cannot
  // see.
  template <typename Visit>
  __device__ __forceinline__ void ForEachTile(KeyTile next, const Visit& visit) const {
    const KeyTile* tiles = p.tiles + block.first_tile;
#pragma unroll 1
    for (int step = 0; step < block.tiles; ++step) {
      const int begin = next.begin;
      const bool all_seen =
          begin + kForestTileRows <= first_row + 1 && first_row + rows <= next.seen_until;
      next = tiles[min(step + 1, block.tiles - 1)];
      AwaitTiles();
      if (step + 1 < block.tiles) FetchKeys(next, step + 1);
      if (__any_sync(kWholeWarp, rows <= 0 || begin >= first_row + rows)) continue;
      visit(Memory::Staged(step, 0), Memory::Staged(step, 1), [&](Sums& scores) {
        if (all_seen) return;
        const int* ends = Memory::template Words<int>(step);
#pragma unroll
        for (int i = 0; i < 32; ++i) {
          const int row = first_row + TileRow() + 8 * Sums::Half(i);
          if (row < begin + Sums::Column(i) || row >= ends[Sums::Column(i)]) scores[i] = -INFINITY;
        }
      });
    }
    __syncthreads();
  }
};

}  // namespace hone::gpu
