#include "services/orchestrator/rl/batch.h"

#include <cmath>
#include <numeric>
#include <random>

#include "gmock/gmock.h"
#include "services/orchestrator/rl/advantages.h"
#include "services/orchestrator/rl/token_tree.h"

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
  Sample sample{.score = {.reward = reward, .rewards = {{"only", reward}}}};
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

v1::RunSpec DefaultSpec() {
  v1::RunSpec spec;
  spec.mutable_advantage()->add_filters(v1::FILTER_ZERO_ADVANTAGE);
  return spec;
}

v1::Batch ScreenAndCut(std::span<Group> groups, const v1::RunSpec& spec, v1::StepSummary& summary) {
  for (Group& group : groups) Screen(/*step=*/5, spec, /*vocab=*/150'000, group);
  return CutBatch(/*step=*/5, groups, spec, summary);
}

TEST(CutBatch, HoldsEachPromptOnceAndOnlyGroupsWithASignal) {
  std::vector<Group> groups = {
      MakeGroup({MakeSample(1, 2), MakeSample(1, 2)}),
      MakeGroup({MakeSample(1, 1), MakeSample(0, 2)}),
      MakeGroup({MakeSample(1, 2), MakeSample(0, 2, false, /*version=*/2)}),
      MakeGroup({MakeSample(0, 1), MakeSample(1, 1, false, /*version=*/3)})};
  v1::StepSummary summary;
  const v1::Batch batch = ScreenAndCut(groups, DefaultSpec(), summary);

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
  v1::RunSpec spec = DefaultSpec();
  spec.mutable_rollout()->set_mask_truncated(true);
  std::vector<Group> groups = {MakeGroup({MakeSample(1, 4), MakeSample(0, 8, true)}),
                               MakeGroup({MakeSample(1, 8, true), MakeSample(0, 8, true)})};
  v1::StepSummary summary;
  const v1::Batch batch = ScreenAndCut(groups, spec, summary);
  ASSERT_EQ(batch.tokens().segments_size(), 3);
  EXPECT_THAT(batch.tokens().segments(1).rl_weights(), ElementsAre(1, 1, 1, 1));
  EXPECT_THAT(batch.tokens().segments(2).rl_weights(), Each(0));
  EXPECT_EQ(groups[1].drop_reason, "truncated");
  EXPECT_EQ(summary.truncated_fraction(), 0.75);
}

TEST(CutBatch, LeavesOutAndCountsUnscoredSamples) {
  std::vector<Group> groups = {
      MakeGroup({MakeSample(1, 1), MakeSample(NAN, 2), MakeSample(0, 3), MakeSample(1, 4)}),
      MakeGroup({MakeSample(NAN, 1), MakeSample(NAN, 1)})};
  v1::StepSummary summary;
  const v1::Batch batch = ScreenAndCut(groups, DefaultSpec(), summary);
  ASSERT_EQ(batch.tokens().segments_size(), 4);
  EXPECT_THAT(batch.tokens().segments(2).advantages(), Each(testing::FloatEq(-2.0F / 3)));
  EXPECT_EQ(groups[1].drop_reason, "failed");
  EXPECT_EQ(summary.unscored_samples(), 3);
  EXPECT_DOUBLE_EQ(summary.reward(), 2.0 / 3);
  EXPECT_DOUBLE_EQ(summary.rewards().at("only"), 2.0 / 3);
}

TEST(CutBatch, FavoursTheShorterOfTheBest) {
  v1::RunSpec spec = DefaultSpec();
  spec.mutable_advantage()->set_length_penalty(1);
  std::vector<Group> groups = {
      MakeGroup({MakeSample(1, 100), MakeSample(1, 300), MakeSample(0, 5), MakeSample(0, 900)}),
      MakeGroup({MakeSample(0, 1), MakeSample(0, 9)})};
  v1::StepSummary summary;
  ScreenAndCut(groups, spec, summary);
  std::vector<double> advantages;
  for (const Sample& sample : groups[0].samples) advantages.push_back(sample.advantage);
  EXPECT_THAT(advantages, ElementsAre(0.875, 0.375, -0.625, -0.625));
  EXPECT_EQ(groups[1].drop_reason, "zero_advantage");
}

TEST(CutBatch, FiltersSamplesThatStillShapeTheBaseline) {
  v1::RunSpec spec;
  spec.mutable_advantage()->add_filters(v1::FILTER_REPETITION);
  spec.mutable_advantage()->add_filters(v1::FILTER_GIBBERISH);
  std::vector<Group> groups = {
      MakeGroup({MakeSample(0, 3000), MakeSample(0, 3000), MakeSample(0, 1), MakeSample(4, 1)})};
  std::vector<Sample>& samples = groups[0].samples;
  for (const int i : {0, 1}) std::ranges::fill(*samples[i].trajectory.mutable_logprobs(), -0.001F);
  samples[1].trajectory.set_logprobs(1500, -0.1F);
  for (const int i : {2, 3}) samples[i].trajectory.set_token_ids(0, 100'001);
  samples[2].trajectory.set_logprobs(0, -14);  // ln(150,000) + 2 is 13.9
  samples[3].trajectory.set_logprobs(0, -13.8F);
  v1::StepSummary summary;
  const v1::Batch batch = ScreenAndCut(groups, spec, summary);
  EXPECT_EQ(samples[0].filter, "repetition");
  EXPECT_EQ(samples[2].filter, "gibberish");
  EXPECT_EQ(summary.filtered_samples(), 2);
  ASSERT_EQ(batch.tokens().segments_size(), 3);
  EXPECT_THAT(batch.tokens().segments(2).advantages(), ElementsAre(3));
}

TEST(CutBatch, KeepsAGroupWithNoSignalForATermThatNeedsIt) {
  v1::RunSpec spec = DefaultSpec();
  spec.mutable_loss()->set_reference_kl(0.1);
  std::vector<Group> groups = {MakeGroup({MakeSample(1, 2), MakeSample(1, 2)})};
  v1::StepSummary summary;
  EXPECT_EQ(ScreenAndCut(groups, spec, summary).tokens().segments_size(), 3);
}

// Each trained token is named by its log-prob, and must keep the tokens before it.
TEST(TokenTree, TrainsEachSampledTokenOnceInItsOwnContext) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 300; ++trial) {
    TokenTree tree;
    std::map<float, std::vector<int32_t>> expected;
    std::vector<int32_t> last;
    size_t unshared = 0;
    for (int32_t sample = 0; sample < 6; ++sample) {
      Branch branch = {.prompt = {9}};
      if (!last.empty())
        branch.prompt.assign(last.begin(), last.begin() + 1 + random() % last.size());
      for (unsigned extra = random() % 3; extra > 0; --extra) branch.prompt.push_back(random() % 2);
      last = branch.prompt;
      for (unsigned i = 0, length = 1 + random() % 5; i < length; ++i) {
        const bool sampled = i == 0 || random() % 3 > 0;
        last.push_back(branch.token_ids.emplace_back(random() % 2));
        branch.origins.push_back(sampled ? TokenOrigin::kSampled : TokenOrigin::kReply);
        branch.logprobs.push_back(sampled ? -1.0F - expected.size() : 0);
        if (sampled) expected[branch.logprobs.back()] = last;
      }
      unshared += last.size();
      tree.Add(branch, {.sample = sample, .advantage = 1, .rl = 1});
    }
    v1::TokenForest forest;
    std::move(tree).AppendTo(forest, "");
    std::map<float, std::vector<int32_t>> found;
    std::vector<std::vector<int32_t>> paths;
    size_t tokens = 0;
    for (const v1::Segment& segment : forest.segments()) {
      std::vector<int32_t> path;
      if (segment.parent() >= 0) path = paths.at(segment.parent());
      for (int i = 0; i < segment.token_ids_size(); ++i, ++tokens) {
        path.push_back(segment.token_ids(i));
        if (segment.rl_weights().empty() || segment.rl_weights(i) == 0) continue;
        EXPECT_TRUE(found.emplace(segment.logprobs(i), path).second);
      }
      paths.push_back(path);
    }
    EXPECT_EQ(found, expected);
    EXPECT_LT(tokens, unshared);
  }
}

}  // namespace
}  // namespace hone
