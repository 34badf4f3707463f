#include "common/kernels/plans/forest_plan.h"

#include <algorithm>
#include <functional>

namespace hone {
namespace {

// Below this, writing a partial result costs more than splitting gains.
constexpr int32_t kLeastSplitQueries = 8 * kForestTileRows;

struct Run {
  int32_t begin;
  int32_t end;
};

// A long segment starts a block, so that its rows do not also visit their neighbour's keys.
std::vector<QueryBlock> CutBlocks(std::span<const PackedSegment> segments) {
  std::vector<QueryBlock> blocks;
  for (const PackedSegment& segment : segments) {
    if (!blocks.empty() && segment.end - blocks.back().begin <= kForestBlockRows) {
      blocks.back().end = segment.end;
      continue;
    }
    for (int32_t row = segment.begin; row < segment.end; row += kForestBlockRows) {
      blocks.push_back({row, std::min(row + kForestBlockRows, segment.end)});
    }
  }
  return blocks;
}

void AddTiles(Run run, ForestPlan& plan) {
  for (int32_t row = run.begin; row < run.end; row += kForestTileRows) {
    const int32_t rows = std::min(kForestTileRows, run.end - row);
    const auto ends = std::span(plan.visible_ends).subspan(row, rows);
    plan.tiles.push_back({row, rows, rows == kForestTileRows ? std::ranges::min(ends) : 0});
  }
}

// A block sees its own rows, and the segments on the path to its first row.
void ListTiles(std::span<const PackedSegment> segments, ForestPlan& plan) {
  std::vector<PackedSegment> path;
  auto next = segments.begin();
  for (QueryBlock& block : plan.query_blocks) {
    for (; next != segments.end() && next->begin <= block.begin; ++next) {
      while (!path.empty() && path.back().subtree_end <= next->begin) path.pop_back();
      path.push_back(*next);
    }
    block.first_tile = static_cast<int32_t>(plan.tiles.size());
    for (size_t i = 0; i + 1 < path.size(); ++i) AddTiles({path[i].begin, path[i].end}, plan);
    AddTiles({path.back().begin, block.end}, plan);
    block.tiles = static_cast<int32_t>(plan.tiles.size()) - block.first_tile;
  }
}

int32_t Queries(const KeyBlock& block) { return block.query_end - block.query_begin; }

void ListKeyBlocks(int32_t shares, ForestPlan& plan) {
  std::vector<KeyBlock> whole;
  int64_t work = 0;
  for (const QueryBlock& rows : plan.query_blocks) {
    const auto [least, most] = std::ranges::minmax(
        std::span(plan.visible_ends).subspan(rows.begin, rows.end - rows.begin));
    work += Queries(whole.emplace_back(rows.begin, rows.end, rows.begin, most, least));
  }
  const auto longest = static_cast<int32_t>(std::max<int64_t>(work / shares, kLeastSplitQueries));
  for (const KeyBlock& block : whole) {
    if (Queries(block) <= longest) {
      plan.key_blocks.push_back(block);
      continue;
    }
    const int32_t pieces = CeilDiv(Queries(block), longest);
    const int32_t step = CeilDiv(Queries(block), pieces * kForestTileRows) * kForestTileRows;
    plan.key_sums.push_back({block.begin, block.end, plan.partials, CeilDiv(Queries(block), step)});
    for (int32_t row = block.query_begin; row < block.query_end; row += step) {
      plan.key_blocks.push_back({block.begin, block.end, row, std::min(row + step, block.query_end),
                                 block.seen_until, plan.partials++});
    }
  }
}

}  // namespace

ForestPlan PlanForest(std::span<const PackedSegment> segments, int32_t shares) {
  ForestPlan plan = {.query_blocks = CutBlocks(segments)};
  for (const PackedSegment& segment : segments) {
    plan.visible_ends.resize(segment.end, segment.subtree_end);
  }
  ListTiles(segments, plan);
  ListKeyBlocks(shares, plan);
  std::ranges::stable_sort(plan.query_blocks, std::greater(), &QueryBlock::tiles);
  std::ranges::stable_sort(plan.key_blocks, std::greater(), Queries);
  return plan;
}

}  // namespace hone
