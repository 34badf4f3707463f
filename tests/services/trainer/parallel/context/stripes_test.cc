#include "services/trainer/parallel/context/stripes.h"

#include <gtest/gtest.h>

#include "tests/support/forests.h"

namespace hone {
namespace {

// The rows that one sees, in order.
std::vector<int64_t> Seen(std::span<const PackedSegment> forest, int64_t row) {
  std::vector<int64_t> seen;
  for (const PackedSegment& segment : forest) {
    for (int64_t key = segment.begin; key < segment.end; ++key) {
      if (key <= row && row < segment.subtree_end) seen.push_back(key);
    }
  }
  return seen;
}

void ExpectAForest(std::span<const PackedSegment> forest, int64_t rows) {
  std::vector<int32_t> above;
  int32_t row = 0;
  for (const PackedSegment& segment : forest) {
    while (!above.empty() && above.back() == row) above.pop_back();
    EXPECT_EQ(segment.begin, row);
    EXPECT_EQ(segment.depth, std::ssize(above));
    EXPECT_LT(segment.begin, segment.end);
    EXPECT_LE(segment.end, segment.subtree_end);
    EXPECT_LE(segment.subtree_end, above.empty() ? rows : above.back());
    above.push_back(segment.subtree_end);
    row = segment.end;
  }
  EXPECT_EQ(row, rows);
}

TEST(StripesTest, EachQuerySeesEachOfItsKeysOnce) {
  RandomLayouts layouts;
  for (int trial = 0; trial < 600; ++trial) {
    SCOPED_TRACE(trial);
    const int members = layouts.Between(1, 8);
    const int longest = std::array{1, 3, 12}[trial % 3];
    std::vector<PackedSegment> forest =
        trial % 2 == 0 ? layouts.Forest(longest) : layouts.Episodes(6, longest);
    const int32_t end = forest.back().end;
    const int32_t rows = (end / members + 1) * members;
    forest.push_back({end, rows, rows, 0});

    std::vector<std::vector<int64_t>> seen(rows);
    for (int pair = 0; pair < members * members; ++pair) {
      const PairedStripes paired = PairStripes(forest, members, pair / members, pair % members);
      ExpectAForest(paired.segments, std::ssize(paired.queries));
      for (int64_t row = 0; row < std::ssize(paired.queries); ++row) {
        for (const int64_t key : Seen(paired.segments, row)) {
          seen[paired.queries[row] * members + pair / members].push_back(
              paired.keys[key] * members + pair % members);
        }
      }
    }
    for (int32_t row = 0; row < rows; ++row) {
      std::ranges::sort(seen[row]);
      ASSERT_EQ(seen[row], Seen(forest, row)) << "row " << row;
    }
  }
}

TEST(StripesTest, EveryPairOfMembersHasTheSameWork) {
  const std::vector<PackedSegment> group = {
      {0, 701, 2000, 0}, {701, 1100, 1100, 1}, {1100, 1203, 1203, 1}, {1203, 2000, 2000, 1}};
  for (const auto& forest : {group, std::vector<PackedSegment>{{0, 2000, 2000, 0}}}) {
    std::vector<size_t> work(16);
    for (int pair = 0; pair < 16; ++pair) {
      const PairedStripes paired = PairStripes(forest, 4, pair / 4, pair % 4);
      for (size_t row = 0; row < paired.queries.size(); ++row) {
        work[pair] += Seen(paired.segments, static_cast<int64_t>(row)).size();
      }
    }
    EXPECT_LT(std::ranges::max(work), 1.02 * std::ranges::min(work));
  }
}

}  // namespace
}  // namespace hone
