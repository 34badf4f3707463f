#include "services/orchestrator/rl/batch.h"

#include <cmath>
#include <numeric>
#include <random>

#include "gmock/gmock.h"
#include "services/orchestrator/rl/advantages.h"

namespace hone {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::Pointwise;

constexpr v1::AdvantageScale kScales[] = {v1::ADVANTAGE_SCALE_NONE, v1::ADVANTAGE_SCALE_GROUP,
                                          v1::ADVANTAGE_SCALE_BATCH};

auto Near(const std::vector<double>& values) { return Pointwise(DoubleNear(1e-3), values); }

TEST(Advantages, AreRewardsLessTheirGroupsMean) {
  EXPECT_THAT(ComputeAdvantages({{1, 0, 0, 0}, {5, 7}}, v1::ADVANTAGE_SCALE_NONE),
              ElementsAre(ElementsAre(0.75, -0.25, -0.25, -0.25), ElementsAre(-1, 1)));
}

TEST(Advantages, ScaleByTheSampleDeviation) {
  EXPECT_THAT(ComputeAdvantages({{1, 1, 1, 1.0078125}}, v1::ADVANTAGE_SCALE_GROUP)[0],
              Near({-0.5, -0.5, -0.5, 1.5}));
  // statistics.stdev([0, 2, 4, 4]) is 1.9149.
  EXPECT_THAT(ComputeAdvantages({{0, 2}, {4, 4}}, v1::ADVANTAGE_SCALE_BATCH),
              ElementsAre(Near({-0.5222, 0.5222}), ElementsAre(0, 0)));
}

TEST(Advantages, AreExactlyZeroWithNoSignal) {
  const GroupValues flat = {
      std::vector(8, 0.1), std::vector(7, 0.35), {0.1 + 0.2, 0.3}, {-0.1 - 0.2, -0.3}, {3},
      {NAN, NAN}};
  for (const v1::AdvantageScale scale : kScales) {
    EXPECT_THAT(ComputeAdvantages(flat, scale), Each(Each(0.0)));
  }
}

TEST(Advantages, LeaveUnscoredCompletionsOutOfTheBaseline) {
  EXPECT_THAT(ComputeAdvantages({{1, NAN, 0, 1}}, v1::ADVANTAGE_SCALE_GROUP)[0],
              Near({0.577, 0, -1.155, 0.577}));
}

TEST(Advantages, SumToZeroAndIgnoreAShiftOfTheRewards) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    GroupValues rewards(1 + random() % 4, std::vector<double>(2 + random() % 8));
    GroupValues shifted = rewards;
    for (size_t g = 0; g < rewards.size(); ++g) {
      for (size_t i = 0; i < rewards[g].size(); ++i) {
        rewards[g][i] = random() % 3 * 0.35;
        shifted[g][i] = rewards[g][i] + 1000;
      }
    }
    const v1::AdvantageScale scale = kScales[trial % 3];
    const GroupValues advantages = ComputeAdvantages(rewards, scale);
    for (size_t g = 0; g < rewards.size(); ++g) {
      EXPECT_NEAR(std::accumulate(advantages[g].begin(), advantages[g].end(), 0.0), 0, 1e-12);
      EXPECT_THAT(ComputeAdvantages(shifted, scale)[g], Near(advantages[g]));
    }
  }
}

Sample MakeSample(double reward, int length, bool truncated = false, int64_t version = 4) {
  Sample sample{.score = {.reward = reward}};
  sample.trajectory.mutable_token_ids()->Resize(length, 7);
  sample.trajectory.mutable_logprobs()->Resize(length, -1);
  sample.trajectory.add_versions()->mutable_version()->set_step(version);
  sample.trajectory.set_finish_reason(truncated ? v1::FINISH_REASON_LENGTH
                                                : v1::FINISH_REASON_STOP);
  return sample;
}

Group MakeGroup(std::vector<Sample> samples) {
  return {.task = {.token_ids = {1, 2, 3}}, .samples = std::move(samples)};
}

TEST(CutBatch, HoldsEachPromptOnceAndOnlyGroupsWithASignal) {
  std::vector<Group> groups = {
      MakeGroup({MakeSample(1, 2), MakeSample(1, 2)}),
      MakeGroup({MakeSample(1, 1), MakeSample(0, 2)}),
      MakeGroup({MakeSample(1, 2), MakeSample(0, 2, false, /*version=*/2)}),
      MakeGroup({MakeSample(0, 1), MakeSample(1, 1, false, /*version=*/3)})};
  v1::StepSummary summary;
  const v1::Batch batch = CutBatch(/*step=*/5, groups, v1::RunSpec(), summary);

  EXPECT_EQ(groups[0].drop_reason, "zero_advantage");
  EXPECT_EQ(groups[2].drop_reason, "stale");
  std::vector<int> parents;
  for (const v1::Segment& segment : batch.tokens().segments()) parents.push_back(segment.parent());
  ASSERT_THAT(parents, ElementsAre(-1, 0, 0, -1, 3, 3));
  EXPECT_THAT(batch.tokens().segments(0).token_ids(), ElementsAre(1, 2, 3));
  EXPECT_THAT(batch.tokens().segments(0).rl_weights(), ElementsAre());
  EXPECT_THAT(batch.tokens().segments(2).advantages(), ElementsAre(-0.5, -0.5));
  EXPECT_EQ(summary.skipped_groups(), 2);
  EXPECT_EQ(summary.staleness(), 1);
  EXPECT_EQ(summary.tokens(), 13);
  EXPECT_EQ(summary.reward(), 5.0 / 8);
}

TEST(CutBatch, MasksTruncatedCompletions) {
  v1::RunSpec spec;
  spec.mutable_rollout()->set_mask_truncated(true);
  std::vector<Group> groups = {MakeGroup({MakeSample(1, 4), MakeSample(0, 8, true)}),
                               MakeGroup({MakeSample(1, 8, true), MakeSample(0, 8, true)})};
  v1::StepSummary summary;
  const v1::Batch batch = CutBatch(/*step=*/5, groups, spec, summary);
  ASSERT_EQ(batch.tokens().segments_size(), 3);
  EXPECT_THAT(batch.tokens().segments(1).rl_weights(), ElementsAre(1, 1, 1, 1));
  EXPECT_THAT(batch.tokens().segments(2).rl_weights(), Each(0));
  EXPECT_EQ(groups[1].drop_reason, "truncated");
  EXPECT_EQ(summary.truncated_fraction(), 0.75);
}

}  // namespace
}  // namespace hone
