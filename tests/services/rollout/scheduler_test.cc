// The scheduler against a model whose next token is a hash of all that a row can see.
#include "services/rollout/scheduler.h"

#include <gmock/gmock.h>

#include <map>
#include <random>

#include "common/base/random.h"

namespace hone {
namespace {

using Tokens = std::vector<int64_t>;

constexpr int32_t kStop = 0;

int64_t NextToken(const Tokens& context, float uniform) {
  auto hash = static_cast<uint64_t>(uniform * 0x1p24F);
  for (const int64_t token : context) hash = MixSeed(hash, token);
  return static_cast<int64_t>(hash % 40);
}

Tokens SampleAlone(const v1::StartGroup& request, uint64_t seed) {
  Tokens context(request.prompt_ids().begin(), request.prompt_ids().end());
  Tokens sampled;
  do {
    sampled.push_back(NextToken(context, UniformAt(seed, sampled.size())));
    context.push_back(sampled.back());
  } while (sampled.back() != kStop && std::ssize(sampled) < request.max_tokens());
  return sampled;
}

class HashModel {
 public:
  explicit HashModel(int32_t pages) : cache_(int64_t{pages} * kPageTokens, -1) {}

  std::vector<v1::GroupFinished> Step(Scheduler& scheduler, int64_t version_step = 0) {
    while (std::optional<StepPlan> plan = scheduler.Plan()) drawn_.push_back(Run(*plan));
    const Tokens tokens = drawn_.at(answered_++);
    v1::WeightVersion version;
    version.set_step(version_step);
    return scheduler.Advance(tokens, std::vector<float>(tokens.size()), version, /*now=*/1);
  }

  int64_t prefilled = 0;

 private:
  Tokens Run(StepPlan& plan) {
    for (size_t row = 0; row < plan.awaited_draws.size(); ++row) {
      if (plan.awaited_draws[row] >= 0)
        plan.tokens[row] = drawn_.back().at(plan.awaited_draws[row]);
    }
    for (size_t row = 0; row < plan.tokens.size(); ++row) {
      cache_.at(plan.slots[row]) = plan.tokens[row];
    }
    if (!plan.segments.empty()) prefilled += std::ssize(plan.tokens);
    const std::vector<Tokens> contexts = Contexts(plan);
    Tokens tokens;
    for (size_t i = 0; i < plan.drawing_rows.size(); ++i) {
      const Tokens& context = contexts.at(plan.drawing_rows[i]);
      EXPECT_EQ(plan.positions[plan.drawing_rows[i]] + 1, std::ssize(context));
      tokens.push_back(NextToken(context, plan.uniforms[i]));
    }
    return tokens;
  }

  std::vector<Tokens> Contexts(const StepPlan& plan) const {
    std::vector<Tokens> contexts(plan.segments.empty() ? 0 : plan.tokens.size());
    for (const PackedSegment& segment : plan.segments) {
      for (int32_t row = segment.begin; row < segment.subtree_end; ++row) {
        contexts[row].insert(contexts[row].end(), plan.tokens.begin() + segment.begin,
                             plan.tokens.begin() + std::min(row + 1, segment.end));
      }
    }
    for (const PagedGroup& group : plan.groups) {
      for (const PagedTokens& own : group.sequences) {
        Tokens& context = contexts.emplace_back();
        for (const PagedTokens* part : {&group.prompt, &own}) {
          for (int32_t i = 0; i < part->length; ++i) context.push_back(cache_.at(part->Slot(i)));
        }
      }
    }
    return contexts;
  }

  Tokens cache_;
  std::vector<Tokens> drawn_;
  size_t answered_ = 0;
};

v1::StartGroup Request(int64_t id, int prompt, int sequences, int max_tokens) {
  v1::StartGroup request;
  request.set_group_id(id);
  for (int i = 0; i < prompt; ++i)
    request.add_prompt_ids(static_cast<int32_t>(MixSeed(id, i) % 99));
  for (int i = 0; i < sequences; ++i) request.add_seeds(MixSeed(id, 1000 + i));
  request.set_max_tokens(max_tokens);
  return request;
}

TEST(SchedulerTest, SamplesAreThoseOfEachSequenceAloneUnderAnyPressure) {
  std::mt19937 random(0);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  int64_t preemptions = 0;
  for (int trial = 0; trial < 150; ++trial) {
    const SchedulerLimits limits = {7 + up_to(16), up_to(30), up_to(200),
                                    /*steps_in_flight=*/up_to(2)};
    Scheduler scheduler(limits);
    HashModel model(limits.pages);
    std::map<int64_t, v1::StartGroup> open;
    for (int64_t step = 0, next = 0; next < 8 || !scheduler.idle(); ++step) {
      ASSERT_LT(step, 5000) << "no progress in trial " << trial;
      if (next < 8 && (scheduler.idle() || up_to(4) == 1)) {
        open[next] = Request(next, up_to(64), up_to(6), up_to(64));
        open[next].add_stop_token_ids(kStop);
        ASSERT_TRUE(scheduler.Start(open[next++]).ok());
      }
      for (const v1::GroupFinished& group : model.Step(scheduler)) {
        const v1::StartGroup request = open.extract(group.group_id()).mapped();
        ASSERT_EQ(group.trajectories_size(), request.seeds_size());
        for (int i = 0; i < request.seeds_size(); ++i) {
          const Tokens expected = SampleAlone(request, request.seeds(i));
          ASSERT_THAT(group.trajectories(i).token_ids(), testing::ElementsAreArray(expected));
          EXPECT_EQ(group.trajectories(i).finish_reason(),
                    expected.back() == kStop ? v1::FINISH_REASON_STOP : v1::FINISH_REASON_LENGTH);
        }
      }
      if (!open.empty() && up_to(100) == 1) scheduler.Release(open.extract(open.begin()).key());
    }
    EXPECT_TRUE(open.empty());
    EXPECT_EQ(scheduler.used_share(), 0);
    preemptions += scheduler.preemptions();
  }
  EXPECT_GT(preemptions, 100);
}

TEST(SchedulerTest, APromptIsPrefilledAndStoredOnceForItsGroup) {
  Scheduler scheduler({.pages = 100, .running_sequences = 64, .prefill_tokens = 16});
  HashModel model(100);
  ASSERT_TRUE(scheduler.Start(Request(1, 3 * kPageTokens, 8, 5)).ok());
  model.Step(scheduler);
  model.Step(scheduler);
  EXPECT_NEAR(scheduler.used_share(), (3 + 8) / 100.0, 1e-9);
  while (!scheduler.idle()) model.Step(scheduler);
  EXPECT_EQ(model.prefilled, 3 * kPageTokens);
}

TEST(SchedulerTest, SpansNameTheVersionThatSampledEachToken) {
  Scheduler scheduler({.pages = 10, .running_sequences = 8, .prefill_tokens = 100});
  HashModel model(10);
  ASSERT_TRUE(scheduler.Start(Request(1, 4, 1, 5)).ok());
  for (const int64_t version : {3, 3, 4, 4}) model.Step(scheduler, version);
  const auto spans = model.Step(scheduler, 4).at(0).trajectories(0).versions();
  ASSERT_EQ(spans.size(), 2);
  EXPECT_EQ(std::pair(spans[0].version().step(), spans[0].tokens()), std::pair(3L, 2));
  EXPECT_EQ(std::pair(spans[1].version().step(), spans[1].tokens()), std::pair(4L, 3));
}

TEST(SchedulerTest, DebugLengthsAreSpreadOnALogScale) {
  Scheduler scheduler({.pages = 2000,
                       .running_sequences = 300,
                       .prefill_tokens = 100,
                       .steps_in_flight = 2,
                       .shortest_completion = 4});
  HashModel model(2000);
  ASSERT_TRUE(scheduler.Start(Request(1, 4, 300, 64)).ok());
  std::vector<v1::GroupFinished> finished;
  while (finished.empty()) finished = model.Step(scheduler);
  std::vector<int> lengths;
  for (const auto& each : finished[0].trajectories()) lengths.push_back(each.token_ids_size());
  std::ranges::sort(lengths);
  EXPECT_EQ(lengths.front(), 4);
  EXPECT_NEAR(lengths[150], 16, 3);
  EXPECT_NEAR(lengths.back(), 62, 2);
}

TEST(SchedulerTest, RefusesASequenceThatCouldNeverFit) {
  Scheduler scheduler({.pages = 4, .running_sequences = 8, .prefill_tokens = 100});
  EXPECT_THAT(scheduler.Start(Request(1, 40, 2, 40)).message(), testing::HasSubstr("max_tokens"));
  EXPECT_TRUE(scheduler.idle());
}

}  // namespace
}  // namespace hone
