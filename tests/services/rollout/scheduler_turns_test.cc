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

// Episodes whose environments answer at random moments, among plain groups and the API's.
class Crowd {
 public:
  explicit Crowd(int seed)
      : random_(seed),
        limits_{12 + UpTo(30), UpTo(20), UpTo(200), /*steps_in_flight=*/UpTo(2)},
        scheduler_(limits_),
        model_(limits_.pages) {}

  int64_t Run() {
    for (int64_t step = 0; next_ < 10 || !scheduler_.idle() || !paused_.empty(); ++step) {
      if (step == 20'000) ADD_FAILURE() << "no progress";
      if (testing::Test::HasFailure()) break;
      if (next_ < 10 && UpTo(6) == 1) Start();
      while (!paused_.empty() && UpTo(4) == 1) Answer();
      if (!scheduler_.idle()) Check(model_.Step(scheduler_));
      // Only a sequence between turns may be left with nothing to do.
      EXPECT_TRUE(!scheduler_.idle() || due_ == 0);
    }
    EXPECT_THAT(api_, testing::IsEmpty());
    EXPECT_EQ(scheduler_.used_share(), 0);
    return scheduler_.preemptions();
  }

 private:
  using Key = std::pair<int64_t, int32_t>;

  int UpTo(int most) { return 1 + static_cast<int>(random_() % most); }

  void Start() {
    v1::StartGroup& request = requests_[next_] = HashedRequest(next_, UpTo(48), UpTo(5), UpTo(24));
    request.add_stop_token_ids(kStop);
    const int kind = UpTo(5);
    request.set_has_turns(kind > 2);
    EXPECT_TRUE(scheduler_.Start(request, kind == 1 ? Owner::kApi : Owner::kRun).ok());
    for (int32_t i = 0; kind == 1 && i < request.seeds_size(); ++i) api_[{next_, i}] = {};
    if (kind > 1) due_ += kind == 2 ? 1 : request.seeds_size();
    ++next_;
  }

  void Answer() {
    std::swap(paused_[UpTo(std::ssize(paused_)) - 1], paused_.back());
    const auto [group, sequence] = paused_.back();
    paused_.pop_back();
    Tokens& own = own_[{group, sequence}];
    if (own.size() > 100 || UpTo(5) == 1) return scheduler_.End(group, sequence);
    const auto more = Extension(group, sequence, UpTo(20) - 1, requests_[group].max_tokens());
    own.insert(own.end(), more.token_ids().begin(), more.token_ids().end());
    EXPECT_TRUE(scheduler_.Extend(more).ok());
    ++due_;
  }

  Tokens Expected(const Key& key) {
    const v1::StartGroup& request = requests_.at(key.first);
    return SampleAlone(request, request.seeds(key.second), own_[key]);
  }

  void Check(const StepOutcome& outcome) {
    due_ -= std::ssize(outcome.turns) + std::ssize(outcome.finished);
    for (const v1::TurnFinished& turn : outcome.turns) {
      const Key& key = paused_.emplace_back(turn.group_id(), turn.sequence());
      const auto& ids = turn.trajectory().token_ids();
      EXPECT_THAT(ids, ElementsAreArray(Expected(key)));
      own_[key].insert(own_[key].end(), ids.begin(), ids.end());
    }
    for (const v1::GroupFinished& group : outcome.finished) {
      for (int32_t i = 0; i < group.trajectories_size(); ++i) {
        EXPECT_THAT(group.trajectories(i).token_ids(),
                    ElementsAreArray(Expected({group.group_id(), i})));
      }
    }
    for (const auto& [group, token] : outcome.api_tokens) {
      const Key key = {group, token.sequence};
      api_.at(key).push_back(token.id);
      if (token.finish == Finish::kNotYet) continue;
      EXPECT_EQ(api_.extract(key).mapped(), Expected(key));
    }
  }

  std::mt19937 random_;
  SchedulerLimits limits_;
  Scheduler scheduler_;
  HashModel model_;
  int64_t next_ = 0;
  int64_t due_ = 0;  // answers that the run waits for
  std::map<int64_t, v1::StartGroup> requests_;
  std::map<Key, Tokens> own_;
  std::map<Key, Tokens> api_;
  std::vector<Key> paused_;
};

TEST(SchedulerTurnsTest, EveryTurnIsThatOfItsSequenceAloneUnderAnyPressure) {
  int64_t preemptions = 0;
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    preemptions += Crowd(seed).Run();
  }
  EXPECT_GT(preemptions, 500);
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
      EXPECT_TRUE(scheduler.Start(HashedRequest(1, 100, 4, 100), Owner::kApi).ok());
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
