// How the scheduler shares its places and pages among runs.
#include <gmock/gmock.h>

#include <random>

#include "tests/support/hash_model.h"

namespace hone {
namespace {

constexpr Client kSecond = {Owner::kRun, 1};

void StartMany(Scheduler& scheduler, Client client, int groups, int sequences, int max_tokens) {
  for (int id = 0; id < groups; ++id) {
    ASSERT_TRUE(scheduler.Start(HashedRequest(id, 20, sequences, max_tokens), client).ok());
  }
}

int StepsUntilTheSecondHas(int groups, Scheduler& scheduler, HashModel& model) {
  int steps = 0;
  for (; groups > 0 && steps < 1000; ++steps) {
    groups -= std::ssize(model.StepAll(scheduler).runs[1].finished);
  }
  return steps;
}

TEST(FairSharesTest, AThousandGroupsOfAnyLengthHardlyDelayARunWithTwo) {
  std::mt19937 random(0);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int trial = 0; trial < 60; ++trial) {
    // Either the places or the pages run out, and half of each is enough for the small run.
    const SchedulerLimits limits = {50 + up_to(200), 16 + up_to(48), up_to(200), up_to(2)};
    Scheduler scheduler(limits);
    HashModel model(limits.pages);
    scheduler.AddTenant();
    StartMany(scheduler, {}, 1000, up_to(8), trial % 4 == 0 ? 1 : up_to(400));
    for (int step = up_to(100); step > 0; --step) model.StepAll(scheduler);

    StartMany(scheduler, kSecond, 2, 4, 10);
    // Alone it takes 10 steps. At worst the other's prefills come between them.
    EXPECT_LE(StepsUntilTheSecondHas(2, scheduler, model), 5 * 10 + 8) << "trial " << trial;
  }
}

TEST(FairSharesTest, BusyRunsSampleEquallyWhateverTheirGroupsAreLike) {
  for (const SchedulerLimits& limits :
       {SchedulerLimits{4000, 48, 200}, SchedulerLimits{150, 1000, 200, 2}}) {
    Scheduler scheduler(limits);
    HashModel model(limits.pages);
    StartMany(scheduler, {}, 1000, 8, 40);
    model.StepAll(scheduler);
    StartMany(scheduler, {Owner::kRun, scheduler.AddTenant()}, 400, 4, 30);
    StartMany(scheduler, {Owner::kRun, scheduler.AddTenant()}, 200, 6, 50);
    std::vector<int64_t> tokens(3);
    for (int step = 0; step < 1000; ++step) {
      for (const auto& [tenant, run] : model.StepAll(scheduler).runs) {
        tokens[tenant] += run.sampled_tokens;
      }
    }
    EXPECT_GT(std::ranges::min(tokens), 0.6 * std::ranges::max(tokens))
        << testing::PrintToString(tokens);
  }
}

TEST(FairSharesTest, ASequenceThatGivesUpItsPlaceKeepsItsKv) {
  Scheduler scheduler({.pages = 200, .running_sequences = 8, .prefill_tokens = 100});
  HashModel model(200);
  StartMany(scheduler, {}, 1, 8, 100);
  for (int step = 0; step < 30; ++step) model.StepAll(scheduler);
  StartMany(scheduler, {Owner::kRun, scheduler.AddTenant()}, 1, 4, 10);
  EXPECT_EQ(StepsUntilTheSecondHas(1, scheduler, model), 10);
  EXPECT_EQ(model.last_plan.ranges.size(), 2);
  while (!scheduler.idle()) model.StepAll(scheduler);
  EXPECT_EQ(model.prefilled, 20 + 20 + 4);
  EXPECT_EQ(scheduler.preemptions(), 0);
}

TEST(FairSharesTest, WithOnePlaceRunsTakeTurns) {
  Scheduler scheduler({.pages = 20, .running_sequences = 1, .prefill_tokens = 100});
  HashModel model(20);
  StartMany(scheduler, {}, 100, 1, 5);
  StartMany(scheduler, {Owner::kRun, scheduler.AddTenant()}, 3, 1, 5);
  EXPECT_EQ(StepsUntilTheSecondHas(3, scheduler, model), 2 * 3 * 5);
}

}  // namespace
}  // namespace hone
