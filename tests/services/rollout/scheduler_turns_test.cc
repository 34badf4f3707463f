// The scheduler with sequences that pause between turns, and with the API's groups beside the
// run's.
#include <gmock/gmock.h>

#include <map>
#include <random>

#include "tests/support/hash_model.h"

namespace hone {
namespace {

using testing::ElementsAreArray;

v1::StartGroup WithTurns(v1::StartGroup request) {
  request.set_has_turns(true);
  return request;
}

v1::ExtendSequence Extension(int64_t group, int32_t sequence, int tokens, int max_tokens) {
  v1::ExtendSequence request;
  request.set_group_id(group);
  request.set_sequence(sequence);
  for (int i = 0; i < tokens; ++i) request.add_token_ids(50 + sequence + i);
  request.set_max_tokens(max_tokens);
  return request;
}

// Episodes whose environments answer at random moments, among plain groups and the API's. With
// several tenants, some have a decoder of their own, and one may leave midway.
class Crowd {
 public:
  Crowd(int seed, int tenants)
      : random_(seed),
        limits_{12 + UpTo(30), UpTo(20), UpTo(200), /*steps_in_flight=*/UpTo(2), 0, UpTo(3) > 1},
        scheduler_(limits_),
        model_(limits_.pages),
        groups_(5 + 5 * tenants) {
    for (int i = 1; i < tenants; ++i) {
      const TenantId tenant = scheduler_.AddTenant();
      next_ids_[tenant] = 0;
      if (UpTo(4) == 1) scheduler_.SetDecoder(tenant, decoders_[tenant] = &next_ids_[tenant]);
    }
  }

  int64_t Run() {
    for (int64_t step = 0; groups_ > 0 || !scheduler_.idle() || !paused_.empty(); ++step) {
      if (step == 20'000) ADD_FAILURE() << "no progress";
      if (testing::Test::HasFailure()) break;
      if (groups_ > 0 && UpTo(6) == 1) Start();
      if (next_ids_.size() > 2 && UpTo(300) == 1) Remove(next_ids_.rbegin()->first);
      while (!paused_.empty() && UpTo(4) == 1) Answer();
      if (!scheduler_.idle()) Check(model_.StepAll(scheduler_));
      // Only a sequence between turns may be left with nothing to do.
      for (const auto& [tenant, due] : due_) EXPECT_TRUE(!scheduler_.idle() || due == 0);
    }
    EXPECT_THAT(api_, testing::IsEmpty());
    EXPECT_EQ(scheduler_.used_share(), 0);
    return scheduler_.preemptions();
  }

 private:
  using Key = std::tuple<TenantId, int64_t, int32_t>;

  int UpTo(int most) { return 1 + static_cast<int>(random_() % most); }

  void Start() {
    const int kind = UpTo(5);
    const TenantId tenant = kind == 1 ? 0 : UpTo(std::ssize(next_ids_)) - 1;
    const int64_t id = next_ids_[tenant]++;
    v1::StartGroup& request = requests_[{tenant, id}] =
        HashedRequest(id, UpTo(48), UpTo(5), UpTo(24));
    request.add_stop_token_ids(kStop);
    request.set_has_turns(kind > 2);
    EXPECT_TRUE(scheduler_.Start(request, {kind == 1 ? Owner::kApi : Owner::kRun, tenant}).ok());
    for (int32_t i = 0; kind == 1 && i < request.seeds_size(); ++i) api_[{0, id, i}] = {};
    if (kind > 1) due_[tenant] += kind == 2 ? 1 : request.seeds_size();
    --groups_;
  }

  void Remove(TenantId tenant) {
    scheduler_.RemoveTenant(tenant);
    next_ids_.erase(tenant);
    due_.erase(tenant);
    std::erase_if(paused_, [&](const Key& key) { return std::get<0>(key) == tenant; });
  }

  void Answer() {
    std::swap(paused_[UpTo(std::ssize(paused_)) - 1], paused_.back());
    const auto [tenant, group, sequence] = paused_.back();
    paused_.pop_back();
    const Client run = {Owner::kRun, tenant};
    Tokens& own = own_[{tenant, group, sequence}];
    if (own.size() > 100 || UpTo(5) == 1) return scheduler_.End(group, sequence, run);
    const auto more =
        Extension(group, sequence, UpTo(20) - 1, requests_[{tenant, group}].max_tokens());
    own.insert(own.end(), more.token_ids().begin(), more.token_ids().end());
    EXPECT_TRUE(scheduler_.Extend(more, run).ok());
    ++due_[tenant];
  }

  Tokens Expected(const Key& key) {
    const auto [tenant, group, sequence] = key;
    const v1::StartGroup& request = requests_.at({tenant, group});
    return SampleAlone(request, request.seeds(sequence), own_[key], tenant);
  }

  void Check(TenantId tenant, const RunOutcome& outcome) {
    due_.at(tenant) -= std::ssize(outcome.turns) + std::ssize(outcome.finished);
    for (const v1::TurnFinished& turn : outcome.turns) {
      const Key& key = paused_.emplace_back(tenant, turn.group_id(), turn.sequence());
      const auto& ids = turn.trajectory().token_ids();
      EXPECT_THAT(ids, ElementsAreArray(Expected(key)));
      own_[key].insert(own_[key].end(), ids.begin(), ids.end());
    }
    for (const v1::GroupFinished& group : outcome.finished) {
      for (int32_t i = 0; i < group.trajectories_size(); ++i) {
        EXPECT_THAT(group.trajectories(i).token_ids(),
                    ElementsAreArray(Expected({tenant, group.group_id(), i})));
      }
    }
  }

  void Check(const StepOutcome& outcome) {
    const StepPlan& plan = model_.last_plan;
    EXPECT_LE(std::ssize(plan.drawing_rows), limits_.running_sequences);
    EXPECT_TRUE(plan.decodes() || limits_.mixed_prefills || plan.ranges.size() <= 1);
    for (const TenantRows& rows : plan.ranges) {
      EXPECT_EQ(decoders_[rows.tenant], decoders_[plan.ranges[0].tenant]);
    }
    for (const auto& [tenant, run] : outcome.runs) Check(tenant, run);
    for (const auto& [group, token] : outcome.api_tokens) {
      const Key key = {0, group, token.sequence};
      api_.at(key).push_back(token.id);
      if (token.finish == Finish::kNotYet) continue;
      EXPECT_EQ(api_.extract(key).mapped(), Expected(key));
    }
  }

  std::mt19937 random_;
  SchedulerLimits limits_;
  Scheduler scheduler_;
  HashModel model_;
  int groups_;  // still to start
  std::map<TenantId, int64_t> next_ids_ = {{0, 0}};
  std::map<TenantId, const void*> decoders_;
  std::map<TenantId, int64_t> due_;  // answers that each run waits for
  std::map<std::pair<TenantId, int64_t>, v1::StartGroup> requests_;
  std::map<Key, Tokens> own_;
  std::map<Key, Tokens> api_;
  std::vector<Key> paused_;
};

TEST(SchedulerTurnsTest, EveryTurnIsThatOfItsSequenceAloneUnderAnyPressure) {
  for (const int tenants : {1, 2, 4}) {
    int64_t preemptions = 0;
    for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
      SCOPED_TRACE(testing::Message() << tenants << " tenants, seed " << seed);
      preemptions += Crowd(seed, tenants).Run();
    }
    EXPECT_GT(preemptions, 500);
  }
}

int64_t RunUntilIdle(Scheduler& scheduler, HashModel& model) {
  int64_t turns = 0;
  while (!scheduler.idle()) turns += std::ssize(model.Step(scheduler).turns);
  return turns;
}

TEST(SchedulerTurnsTest, ATurnPrefillsOnlyTheLastSampledTokenAndTheNewOnes) {
  for (const int32_t steps_in_flight : {1, 2}) {
    // One running slot, which a paused sequence must not keep.
    Scheduler scheduler({100, steps_in_flight == 1 ? 1 : 8, 100, steps_in_flight});
    HashModel model(100);
    v1::StartGroup request = WithTurns(HashedRequest(1, 40, 3, 60));
    request.add_stop_token_ids(kStop);
    ASSERT_TRUE(scheduler.Start(request).ok());
    ASSERT_EQ(RunUntilIdle(scheduler, model), 3);
    model.prefilled = 0;
    for (int turn = 0; turn < 2; ++turn) {
      for (int32_t i = 0; i < 3; ++i) ASSERT_TRUE(scheduler.Extend(Extension(1, i, 7, 60)).ok());
      ASSERT_EQ(RunUntilIdle(scheduler, model), 3);
    }
    EXPECT_EQ(model.prefilled, 2 * 3 * (1 + 7));
    for (int32_t i = 0; i < 3; ++i) scheduler.End(1, i);
    EXPECT_EQ(scheduler.used_share(), 0);
  }
}

TEST(SchedulerTurnsTest, PausedSequencesGiveUpTheirPagesBeforeRunningOnes) {
  Scheduler scheduler({.pages = 8, .running_sequences = 8, .prefill_tokens = 100});
  HashModel model(8);
  ASSERT_TRUE(scheduler.Start(WithTurns(HashedRequest(1, 16, 1, 48))).ok());
  RunUntilIdle(scheduler, model);
  ASSERT_TRUE(scheduler.Start(HashedRequest(2, 16, 1, 100)).ok());
  RunUntilIdle(scheduler, model);
  EXPECT_EQ(model.prefilled, 16 + 16);
  ASSERT_TRUE(scheduler.Extend(Extension(1, 0, 5, 5)).ok());
  EXPECT_EQ(RunUntilIdle(scheduler, model), 1);
  EXPECT_EQ(model.prefilled, 16 + 16 + (16 + 48 + 5));
}

TEST(SchedulerTurnsTest, RefusesATurnOutOfOrderOrTooLongAndIgnoresAnUnknownGroup) {
  Scheduler scheduler({.pages = 4, .running_sequences = 8, .prefill_tokens = 100});
  HashModel model(4);
  ASSERT_TRUE(scheduler.Start(WithTurns(HashedRequest(1, 16, 1, 4))).ok());
  EXPECT_FALSE(scheduler.Extend(Extension(1, 0, 1, 1)).ok());
  RunUntilIdle(scheduler, model);
  EXPECT_FALSE(scheduler.Extend(Extension(1, -1, 1, 1)).ok());
  EXPECT_THAT(scheduler.Extend(Extension(1, 0, 40, 5)).message(), testing::HasSubstr("seq_len"));
  EXPECT_TRUE(scheduler.Extend(Extension(2, 0, 1, 1)).ok());
  EXPECT_TRUE(scheduler.idle());
}

TEST(SchedulerTurnsTest, TheApiTakesNothingThatTheRunNeeds) {
  const auto finish_steps = [](bool api) {
    Scheduler scheduler({.pages = 14, .running_sequences = 4, .prefill_tokens = 500});
    HashModel model(14);
    // The API's group has the same id, and takes the slots and most of the pages.
    if (api) {
      EXPECT_TRUE(scheduler.Start(HashedRequest(1, 100, 4, 100), {Owner::kApi}).ok());
      model.Step(scheduler);
    }
    EXPECT_TRUE(scheduler.Start(HashedRequest(1, 30, 4, 48)).ok());
    int steps = 1;
    while (model.Step(scheduler).finished.empty()) ++steps;
    return steps;
  };
  EXPECT_EQ(finish_steps(true), finish_steps(false));
}

}  // namespace
}  // namespace hone
