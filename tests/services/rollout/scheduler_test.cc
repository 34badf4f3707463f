#include "services/rollout/scheduler.h"

#include <gmock/gmock.h>

#include <map>
#include <random>

#include "tests/support/hash_model.h"

namespace hone {
namespace {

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
        open[next] = HashedRequest(next, up_to(64), up_to(6), up_to(64));
        open[next].add_stop_token_ids(kStop);
        ASSERT_TRUE(scheduler.Start(open[next++]).ok());
      }
      for (const v1::GroupFinished& group : model.Step(scheduler).finished) {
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
  ASSERT_TRUE(scheduler.Start(HashedRequest(1, 3 * kPageTokens, 8, 5)).ok());
  model.Step(scheduler);
  model.Step(scheduler);
  EXPECT_NEAR(scheduler.used_share(), (3 + 8) / 100.0, 1e-9);
  while (!scheduler.idle()) model.Step(scheduler);
  EXPECT_EQ(model.prefilled, 3 * kPageTokens);
}

TEST(SchedulerTest, SpansNameTheVersionThatSampledEachToken) {
  Scheduler scheduler({.pages = 10, .running_sequences = 8, .prefill_tokens = 100});
  HashModel model(10);
  ASSERT_TRUE(scheduler.Start(HashedRequest(1, 4, 1, 5)).ok());
  for (const int64_t version : {3, 3, 4, 4}) model.Step(scheduler, version);
  const auto spans = model.Step(scheduler, 4).finished.at(0).trajectories(0).versions();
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
  ASSERT_TRUE(scheduler.Start(HashedRequest(1, 4, 300, 64)).ok());
  std::vector<v1::GroupFinished> finished;
  while (finished.empty()) finished = model.Step(scheduler).finished;
  std::vector<int> lengths;
  for (const auto& each : finished[0].trajectories()) lengths.push_back(each.token_ids_size());
  std::ranges::sort(lengths);
  EXPECT_EQ(lengths.front(), 4);
  EXPECT_NEAR(lengths[150], 16, 3);
  EXPECT_NEAR(lengths.back(), 62, 2);
}

TEST(SchedulerTest, RefusesASequenceThatCouldNeverFit) {
  Scheduler scheduler({.pages = 4, .running_sequences = 8, .prefill_tokens = 100});
  EXPECT_THAT(scheduler.Start(HashedRequest(1, 40, 2, 40)).message(),
              testing::HasSubstr("max_tokens"));
  EXPECT_TRUE(scheduler.idle());
}

}  // namespace
}  // namespace hone
