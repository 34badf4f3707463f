#include "services/trainer/packer.h"

#include <gmock/gmock.h>

#include <map>
#include <random>

namespace hone {
namespace {

using testing::ElementsAre;
using Tokens = std::vector<int64_t>;

constexpr int64_t kVocab = 100'000;

int Add(v1::TokenForest& forest, int parent, const Tokens& ids,
        const std::vector<float>& weights = {}) {
  v1::Segment& segment = *forest.add_segments();
  segment.set_parent(parent);
  for (const int64_t id : ids) segment.add_token_ids(static_cast<int32_t>(id));
  for (const float weight : weights) {
    segment.add_rl_weights(weight);
    segment.add_logprobs(-1);
    segment.add_advantages(1);
  }
  return forest.segments_size() - 1;
}

// The tokens that a row attends to, which must sit at positions 0, 1, 2, ...
Tokens Context(const MicroBatch& micro, int64_t row) {
  Tokens context;
  for (const PackedSegment& segment : micro.segments) {
    if (row >= segment.subtree_end) continue;
    for (int64_t key = segment.begin; key < segment.end && key <= row; ++key) {
      EXPECT_EQ(micro.positions[key], std::ssize(context));
      context.push_back(micro.tokens[key]);
    }
  }
  return context;
}

TEST(PackerTest, AGroupHoldsItsPromptOnceAndNoLastToken) {
  v1::TokenForest forest;
  const int prompt = Add(forest, -1, {1, 2, 3});
  Add(forest, prompt, {4, 5, 6}, {1, 1, 1});
  Add(forest, prompt, {7}, {1});
  Add(forest, prompt, {8, 9}, {0, 0});
  const auto batch = PackBatch(forest, 100, kVocab).value();
  ASSERT_EQ(batch.size(), 1);
  EXPECT_THAT(batch[0].tokens, ElementsAre(1, 2, 3, 4, 5));
  EXPECT_THAT(batch[0].predicting_rows, ElementsAre(2, 3, 4, 2));
  EXPECT_THAT(batch[0].targets, ElementsAre(4, 5, 6, 7));
}

TEST(PackerTest, NothingToTrainGivesNoMicroBatch) {
  v1::TokenForest forest;
  Add(forest, Add(forest, -1, {1, 2}), {3, 4}, {0, 0});
  EXPECT_THAT(PackBatch(forest, 100, kVocab).value(), testing::IsEmpty());
}

TEST(PackerTest, EveryTokenIsTrainedOnceInItsOwnContextAtAnySize) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 300; ++trial) {
    v1::TokenForest forest;
    std::vector<Tokens> paths;
    std::map<int64_t, Tokens> expected;
    int64_t next_id = 0;
    size_t longest = 0;
    for (int index = 0; index < 1 + trial % 14; ++index) {
      const int parent = static_cast<int>(random() % (index + 1)) - 1;
      Tokens path = parent < 0 ? Tokens() : paths[parent];
      Tokens ids;
      std::vector<float> weights;
      for (size_t length = 1 + random() % 6; ids.size() < length; path.push_back(next_id++)) {
        ids.push_back(next_id);
        weights.push_back(!path.empty() && random() % 3 > 0 ? 1 : 0);
        if (weights.back() != 0) expected[next_id] = path;
      }
      Add(forest, parent, ids, weights);
      paths.push_back(path);
      longest = std::max(longest, path.size());
    }
    const size_t limit = 1 + random() % 40;
    const auto batch = PackBatch(forest, static_cast<int64_t>(limit), kVocab).value();
    std::map<int64_t, Tokens> actual;
    for (const MicroBatch& micro : batch) {
      EXPECT_LE(micro.tokens.size(), std::max(limit, longest));
      EXPECT_FALSE(micro.targets.empty());
      for (size_t i = 0; i < micro.targets.size(); ++i) {
        EXPECT_TRUE(
            actual.emplace(micro.targets[i], Context(micro, micro.predicting_rows[i])).second);
      }
    }
    ASSERT_EQ(actual, expected) << "trial " << trial;
  }
}

TEST(PackerTest, ATokenInSeveralComponentsIsPackedOnce) {
  v1::TokenForest forest;
  v1::Segment& episode =
      *forest.mutable_segments(Add(forest, Add(forest, -1, {1}), {2, 3, 4, 5, 6}, {1, 1, 0, 0, 0}));
  for (const float weight : {0, 1, 1, 0, 0}) episode.add_ce_weights(weight);
  for (const float weight : {1, 0, 0, 0, 1}) episode.add_ref_kl_weights(weight);
  EXPECT_THAT(PackBatch(forest, 100, kVocab).value().at(0).targets, ElementsAre(2, 3, 4, 6));
  episode.add_old_logprobs(0);
  EXPECT_THAT(PackBatch(forest, 100, kVocab).status().message(),
              testing::HasSubstr("different lengths"));
}

TEST(PackerTest, ClipSkipsOnlySamplesThatCanGiveNoGradient) {
  v1::TokenForest forest;
  const int prompt = Add(forest, -1, {1});
  const auto add = [&](int parent, int64_t id, int sample, float advantage) {
    v1::Segment& segment = *forest.mutable_segments(Add(forest, parent, {id}, {1}));
    segment.set_sample(sample);
    segment.set_advantages(0, advantage);
    return forest.segments_size() - 1;
  };
  add(prompt, 2, 7, 0);
  add(add(prompt, 3, 8, 0), 4, 8, 1);
  v1::RunSpec spec;
  const auto targets = [&] {
    return PackBatch(forest, 100, kVocab, true, IdleSegments(forest, spec)).value().at(0).targets;
  };
  EXPECT_THAT(targets(), ElementsAre(2, 3, 4));
  spec.mutable_loss()->set_type(v1::LOSS_TYPE_CLIP);
  EXPECT_THAT(targets(), ElementsAre(3, 4));
  spec.mutable_loss()->set_reference_kl(0.1);
  EXPECT_THAT(targets(), ElementsAre(2, 3, 4));
}

TEST(PackerTest, RefusesBrokenBatches) {
  const auto error = [](int parent, const Tokens& ids, const std::vector<float>& weights) {
    v1::TokenForest forest;
    Add(forest, parent, ids, weights);
    return std::string(PackBatch(forest, 100, kVocab).status().message());
  };
  EXPECT_THAT(error(0, {1}, {}), testing::HasSubstr("precedes its parent"));
  EXPECT_THAT(error(-1, {}, {}), testing::HasSubstr("is empty"));
  EXPECT_THAT(error(-1, {1, 2}, {0}), testing::HasSubstr("different lengths"));
  EXPECT_THAT(error(-1, {1, 2}, {1, 1}), testing::HasSubstr("first token"));
  EXPECT_THAT(error(-1, {kVocab}, {}), testing::HasSubstr("vocabulary"));
}

}  // namespace
}  // namespace hone
