// Continuous batching: decides which tokens go through the model next. It touches no tensors.
//
// Groups are served in the order they came, and the run's before the API's. A group's prompt has
// one set of pages, which all its sequences read. When pages run out, the API's sequences give
// theirs up, then those between turns, then the newest. They keep their tokens, and are prefilled
// again.
#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "services/rollout/api_port.h"
#include "services/rollout/live_group.h"
#include "services/rollout/page_pool.h"
#include "services/rollout/step_plan.h"

namespace hone {

struct SchedulerLimits {
  int32_t pages = 0;
  int32_t running_sequences = 0;
  int32_t prefill_tokens = 0;       // in one step, unless a single sequence needs more
  int32_t steps_in_flight = 1;      // 2 plans a step before the tokens of the last are known
  int32_t shortest_completion = 0;  // see ModelDebugSpec
};

// The answers to a step's draws.
struct StepTokens {
  std::span<const int64_t> ids;
  std::span<const float> logprobs;
  // For each ranked draw, equally many of the likeliest tokens.
  std::span<const int64_t> top_ids;
  std::span<const float> top_logprobs;
  int64_t top_count = 0;
};

struct StepOutcome {
  std::vector<v1::GroupFinished> finished;
  std::vector<v1::TurnFinished> turns;
  std::vector<std::pair<int64_t, ApiToken>> api_tokens;  // with their group's id
  bool finite = true;                                    // of the run's log-probs
};

class Scheduler {
 public:
  explicit Scheduler(const SchedulerLimits& limits) : limits_(limits), pool_(limits.pages) {}

  absl::Status Start(v1::StartGroup request, Owner owner = Owner::kRun, int32_t top_logprobs = 0);
  absl::Status Extend(const v1::ExtendSequence& request);
  void End(int64_t group_id, int32_t sequence, Owner owner = Owner::kRun);
  void Release(int64_t group_id, Owner owner = Owner::kRun);

  // Nothing can be done until one of those four is called.
  bool idle() const { return in_flight_.empty() && (groups_.empty() || stalled_); }
  bool IsRunning(Owner owner) const;
  double used_share() const { return 1 - static_cast<double>(pool_.free()) / pool_.size(); }
  int64_t preemptions() const { return preemptions_; }

  // The next step. There is none until Advance has been called, or if it turns out to be idle. A
  // sequence that stopped in the step before wastes a row of this one.
  std::optional<StepPlan> Plan();
  // For the oldest step in flight.
  StepOutcome Advance(const StepTokens& tokens, const v1::WeightVersion& version, double now);

 private:
  using Groups = std::list<LiveGroup>;

  struct Draw {
    LiveGroup* group = nullptr;  // null if it is gone
    LiveSequence* sequence = nullptr;
    int32_t stops = 0;
    int32_t rank = 0;  // its index among the ranked draws
  };

  // The running sequences, while a step is planned.
  struct Running {
    int32_t run = 0;
    int32_t api = 0;

    // Those that a group has to make do with.
    int32_t Ahead(Owner owner) const { return owner == Owner::kRun ? run : run + api; }
  };

  // scheduler.cc
  Groups::iterator Find(int64_t group_id, Owner owner);
  absl::Status CheckRoom(int32_t prompt_tokens, int64_t own_tokens) const;
  void BeginTurn(LiveSequence& sequence, int32_t max_tokens, Owner owner) const;
  void Stop(LiveGroup& group, LiveSequence& sequence, Phase phase);
  void FreePages(LiveGroup& group, LiveSequence& sequence);
  void Forget(Groups::iterator group);
  void Accept(const Draw& draw, ApiToken token, const v1::WeightVersion& version,
              StepOutcome& outcome);

  // step_planning.cc
  void PlanPrefill(StepPlan& plan);
  bool Admit(LiveGroup& group, Running& running, StepPlan& plan);
  bool MakeRoom(const LiveGroup& group, const LiveSequence& sequence, bool alone, Running& running);
  void AddExtension(LiveGroup& group, LiveSequence& sequence, StepPlan& plan);
  void AddPrefill(LiveGroup& group, LiveSequence& sequence, size_t root, StepPlan& plan);
  void PlanDecode(StepPlan& plan);
  int32_t PagesForNextTokens() const;
  bool PreemptNewest(Owner owner);
  bool EvictNewest(const LiveGroup* older_stay = nullptr, const LiveSequence* spared = nullptr);
  void AddDraw(LiveGroup& group, LiveSequence& sequence, int64_t row, StepPlan& plan);

  const SchedulerLimits limits_;
  PagePool pool_;
  Groups groups_;
  std::vector<Draw> drawing_;                // of the step being planned
  std::deque<std::vector<Draw>> in_flight_;  // oldest first
  bool stalled_ = false;
  int64_t preemptions_ = 0;
};

}  // namespace hone
