// The plans that the CUDA attention kernels follow: each must reach every visible key exactly once.
#include <gtest/gtest.h>

#include <utility>

#include "common/kernels/plans/decode_plan.h"
#include "common/kernels/plans/forest_plan.h"
#include "tests/support/forests.h"

namespace hone {
namespace {

std::vector<int64_t> Slots(const PagedTokens& tokens, std::vector<int64_t> slots = {}) {
  for (int32_t i = 0; i < tokens.length; ++i) slots.push_back(tokens.Slot(i));
  return slots;
}

TEST(DecodePlanTest, EachRowMergesExactlyItsKeysWithinTheBoundsOfAGraph) {
  RandomLayouts random;
  for (int trial = 0; trial < 200; ++trial) {
    const int64_t kv_heads = random.Between(1, 8);
    const int64_t shared = random.Between(1, 16);
    const int64_t dim = trial % 2 == 0 ? 128 : 256;
    const DecodePlanner planner(shared * kv_heads, kv_heads, dim, random.Between(1, 1200));
    int32_t pages = 0;
    const auto groups = random.Groups(random.Between(1, 40), random.Between(1, 3000), 300, pages);
    const DecodePlan plan = planner.Plan(groups);

    std::vector<std::pair<int32_t, std::vector<int64_t>>> partials(plan.partials);
    for (const DecodePart& part : plan.parts) {
      ASSERT_LE(part.rows * shared, MostDecodeQueries(dim));
      const PagedTokens keys = {{plan.pages.begin() + part.first_page, plan.pages.end()},
                                part.tokens};
      for (int32_t i = 0; i < part.rows; ++i) {
        partials.at(part.first_partial + i) = {part.first_row + i, Slots(keys)};
      }
    }
    int32_t row = 0;
    for (const PagedGroup& group : groups) {
      for (const PagedTokens& own : group.sequences) {
        const DecodeMerge& merge = plan.merges.at(row);
        std::vector<int64_t> merged;
        for (int32_t i = 0; i < merge.prompt_count + merge.own_count; ++i) {
          const auto& [reader, slots] =
              partials.at(i < merge.prompt_count ? merge.prompt_first + i * merge.prompt_stride
                                                 : merge.own_first + i - merge.prompt_count);
          ASSERT_EQ(reader, row);
          merged.insert(merged.end(), slots.begin(), slots.end());
        }
        ASSERT_EQ(merged, Slots(own, Slots(group.prompt))) << "trial " << trial;
        ++row;
      }
    }
    int32_t dealt = 0;
    for (const DecodeShare& share : plan.shares)
      ASSERT_EQ(std::exchange(dealt, share.end_part), share.first_part);
    EXPECT_EQ(dealt, std::ssize(plan.parts));
    EXPECT_LE(std::ssize(plan.shares), planner.MostShares());
    EXPECT_EQ(std::ssize(plan.pages), pages);
    EXPECT_LE(std::ssize(plan.parts), planner.MostParts(row));
    EXPECT_LE(plan.partials, planner.MostPartials(row));
  }
}

TEST(DecodePlanTest, APromptIsReadOnceForItsGroupAndSplitForASmallBatch) {
  const PagedGroup group = {{std::vector<int32_t>(128), 2048}, {16, {{0}, 1}}};
  int64_t tokens = 0;
  int64_t prompt_parts = 0;
  for (const DecodePart& part : DecodePlanner(16, 8, 128, 1056).Plan({&group, 1}).parts) {
    tokens += part.tokens;
    prompt_parts += part.rows == 16;
  }
  EXPECT_EQ(tokens, 2048 + 16);
  EXPECT_GE(prompt_parts, 16);
}

// How often each query meets each key, under the mask that the kernels apply where they must.
class Meetings {
 public:
  explicit Meetings(int32_t rows) : rows_(rows), counts_(size_t{1} * rows * rows) {}

  void Add(int32_t query, int32_t key) { ++counts_.at(size_t{1} * query * rows_ + key); }
  void AddIfVisible(int32_t query, int32_t key, int32_t seen_until, const ForestPlan& plan) {
    if (key <= query && (query < seen_until || query < plan.visible_ends.at(key))) Add(query, key);
  }
  bool operator==(const Meetings&) const = default;

 private:
  int32_t rows_;
  std::vector<int8_t> counts_;
};

TEST(ForestPlanTest, QueriesAndKeysEachMeetEveryVisiblePairOnce) {
  RandomLayouts random;
  int64_t splits = 0;
  for (int trial = 0; trial < 60; ++trial) {
    const int32_t longest = std::array{1, 20, 130, 260}[trial % 4];
    const auto segments = trial % 5 == 0 ? random.Episodes(9, longest) : random.Forest(longest);
    const ForestPlan plan = PlanForest(segments, random.Between(1, 100));
    Meetings expected(segments.back().end);
    Meetings by_queries = expected;
    Meetings by_keys = expected;
    for (const PackedSegment& segment : segments) {
      for (int32_t key = segment.begin; key < segment.end; ++key) {
        for (int32_t query = key; query < segment.subtree_end; ++query) expected.Add(query, key);
      }
    }
    for (const QueryBlock& block : plan.query_blocks) {
      ASSERT_LE(block.end - block.begin, kForestBlockRows);
      for (const KeyTile& tile : std::span(plan.tiles).subspan(block.first_tile, block.tiles)) {
        ASSERT_TRUE(tile.rows == kForestTileRows || tile.seen_until == 0);
        for (int32_t i = 0; i < (block.end - block.begin) * tile.rows; ++i) {
          by_queries.AddIfVisible(block.begin + i / tile.rows, tile.begin + i % tile.rows,
                                  tile.seen_until, plan);
        }
      }
    }
    std::vector<int32_t> partial_keys(plan.partials, -1);
    for (const KeyBlock& block : plan.key_blocks) {
      for (int32_t query = block.query_begin; query < block.query_end; ++query) {
        for (int32_t key = block.begin; key < block.end; ++key) {
          by_keys.AddIfVisible(query, key, block.seen_until, plan);
        }
      }
      if (block.partial >= 0) partial_keys.at(block.partial) = block.begin;
    }
    std::vector<int32_t> summed_keys;
    for (const KeySum& sum : plan.key_sums) {
      ASSERT_EQ(sum.first_partial, std::ssize(summed_keys));
      summed_keys.resize(summed_keys.size() + sum.partials, sum.begin);
    }
    EXPECT_EQ(summed_keys, partial_keys);
    EXPECT_TRUE(by_queries == expected) << "trial " << trial;
    EXPECT_TRUE(by_keys == expected) << "trial " << trial;
    splits += plan.partials;
  }
  EXPECT_GT(splits, 0);
}

}  // namespace
}  // namespace hone
