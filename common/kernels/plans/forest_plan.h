// Cuts attention over a forest of segments into blocks of rows, and lists what each must visit.
//
// Rows are in depth-first order, so one rule holds for any forest: query i sees key j if
// j <= i < visible_ends[j].
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/kernels/layouts.h"

namespace hone {

inline constexpr int32_t kForestBlockRows = 128;
inline constexpr int32_t kForestTileRows = 64;

struct KeyTile {
  int32_t begin = 0;
  int32_t rows = 0;
  int32_t seen_until = 0;  // the least visible end, or 0 if the tile is not full
};

struct QueryBlock {
  int32_t begin = 0;
  int32_t end = 0;
  int32_t first_tile = 0;
  int32_t tiles = 0;
};

// Keys [begin, end) take their gradient from queries [query_begin, query_end).
struct KeyBlock {
  int32_t begin = 0;
  int32_t end = 0;
  int32_t query_begin = 0;
  int32_t query_end = 0;
  int32_t seen_until = 0;
  int32_t partial = -1;  // where the result goes, if other blocks have these keys too
};

// Keys [begin, end), whose gradient is the sum of some partial ones.
struct KeySum {
  int32_t begin = 0;
  int32_t end = 0;
  int32_t first_partial = 0;
  int32_t partials = 0;
};

// Blocks are listed with the most work first.
struct ForestPlan {
  std::vector<int32_t> visible_ends;
  std::vector<KeyTile> tiles;
  std::vector<QueryBlock> query_blocks;
  std::vector<KeyBlock> key_blocks;
  std::vector<KeySum> key_sums;
  int32_t partials = 0;
};

// A prompt's keys are seen by its whole group. Their queries are split, so that no block of keys
// has more than one in `shares` of all the work.
ForestPlan PlanForest(std::span<const PackedSegment> segments, int32_t shares);

}  // namespace hone
