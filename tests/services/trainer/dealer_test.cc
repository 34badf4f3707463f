#include "services/trainer/dealer.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

namespace hone {
namespace {

constexpr int64_t kVocab = 1'000'000;
constexpr TrainingFlops kFlops = {.per_row = 100, .per_target = 25, .per_attended = 0.01};

// No two of its tokens are the same.
class Forest {
 public:
  int Add(int parent, int length, int sample = -1) {
    v1::Segment& segment = *forest_.add_segments();
    segment.set_parent(parent);
    if (sample >= 0) segment.set_sample(sample);
    for (int i = 0; i < length; ++i) {
      segment.add_token_ids(next_token_++);
      if (parent >= 0) segment.add_ce_weights(1);
    }
    return forest_.segments_size() - 1;
  }
  void AddGroup(int prompt, int size, int length) {
    for (const int parent = Add(-1, prompt); size > 0; --size) Add(parent, length);
  }
  const v1::TokenForest& operator*() const { return forest_; }

 private:
  v1::TokenForest forest_;
  int next_token_ = 0;
};

// Each trained token, with the tokens that it is predicted from.
std::multimap<int64_t, std::vector<int64_t>> Contexts(std::span<const MicroBatch> batch) {
  std::multimap<int64_t, std::vector<int64_t>> contexts;
  for (const MicroBatch& micro : batch) {
    for (size_t i = 0; i < micro.targets.size(); ++i) {
      std::vector<int64_t> context = {micro.places[i].segment, micro.places[i].index};
      const int64_t row = micro.predicting_rows[i];
      for (const PackedSegment& segment : micro.segments) {
        for (int64_t key = segment.begin; row < segment.subtree_end && key < segment.end; ++key) {
          if (key > row) break;
          context.insert(context.end(), {micro.tokens[key], micro.positions[key],
                                         static_cast<int64_t>(micro.row_keys[key])});
        }
      }
      contexts.emplace(micro.targets[i], std::move(context));
    }
  }
  return contexts;
}

// Against one rank that holds each prompt once.
double Speedup(const v1::TokenForest& forest, int ranks, int64_t max_tokens) {
  const DealtBatch dealt =
      DealBatch(forest,
                {.max_tokens = max_tokens, .vocab = kVocab, .ranks = ranks, .flops = kFlops})
          .value();
  std::vector<double> rounds(dealt.all.size());
  for (int rank = 0; rank < ranks; ++rank) {
    for (size_t round = 0; round < dealt.Of(rank).size(); ++round) {
      rounds[round] = std::max(rounds[round], FlopsOf(dealt.Of(rank)[round], kFlops));
    }
  }
  return FlopsOf(PackBatch(forest, INT32_MAX, kVocab).value().front(), kFlops) /
         std::reduce(rounds.begin(), rounds.end());
}

TEST(DealerTest, EveryTokenIsTrainedOnceInItsContextAndWithinTheLimit) {
  std::mt19937 random(0);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int trial = 0; trial < 200; ++trial) {
    Forest forest;
    for (int tree = up_to(7) - 1, sample = 0; tree > 0; --tree) {
      const int prompt = forest.Add(-1, up_to(10));
      for (int branch = up_to(5); branch > 0; --branch) {
        // A sample may have several branches, and go on in the next tree.
        sample += up_to(3) > 1;
        const int turn = forest.Add(prompt, up_to(10), sample);
        if (up_to(2) == 1) forest.Add(turn, up_to(10), sample);
      }
    }
    const DealRules rules = {30 + up_to(60), kVocab, up_to(4) > 1, {},
                             up_to(6),       kFlops, up_to(2) == 1};
    const DealtBatch dealt = DealBatch(*forest, rules).value();
    ASSERT_EQ(Contexts(dealt.all), Contexts(PackBatch(*forest, INT32_MAX, kVocab).value()))
        << trial;
    std::map<int, int> rank_of;
    for (int rank = 0; rank < rules.ranks; ++rank) {
      for (const MicroBatch& micro : dealt.Of(rank)) {
        ASSERT_LE(std::ssize(micro.tokens), rules.max_tokens) << trial;
        const auto trees = std::ranges::count(micro.segments, 0, &PackedSegment::depth);
        ASSERT_TRUE(rules.packing || trees == 1) << trial;
        for (const TokenPlace place : micro.places) {
          const int first =
              rank_of.emplace((*forest).segments(place.segment).sample(), rank).first->second;
          ASSERT_TRUE(!rules.whole_samples || first == rank) << trial;
        }
      }
    }
  }
}

TEST(DealerTest, RowsOfUnequalLengthKeepAllRanksBusy) {
  std::mt19937 random(0);
  for (const int ranks : {2, 4, 8}) {
    Forest forest;
    for (int row = 0; row < 16 * ranks; ++row) {
      forest.AddGroup(20 + static_cast<int>(random() % 100), 1,
                      20 + static_cast<int>(random() % 200));
    }
    EXPECT_GT(Speedup(*forest, ranks, 1024), 0.96 * ranks);
  }
}

TEST(DealerTest, AGroupIsSplitOnlyWhereThatPaysForItsPrompt) {
  Forest one;
  one.AddGroup(/*prompt=*/10, /*size=*/8, /*length=*/100);
  EXPECT_GT(Speedup(*one, 4, 1024), 3.8);
  Forest two;
  for (int group = 0; group < 2; ++group) two.AddGroup(/*prompt=*/200, /*size=*/8, /*length=*/20);
  EXPECT_DOUBLE_EQ(Speedup(*two, 2, 1024), 2);
}

}  // namespace
}  // namespace hone
