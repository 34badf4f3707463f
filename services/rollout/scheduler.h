// Continuous batching: decides which tokens go through the model next. It touches no tensors.
//
// Groups are served in the order they came. A group's prompt has one set of pages, which all its
// sequences read. When pages run out, the newest sequences give theirs up; they keep their tokens,
// and are prefilled again when there is room.
#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "hone/v1/workers.pb.h"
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

class Scheduler {
 public:
  explicit Scheduler(const SchedulerLimits& limits) : limits_(limits), pool_(limits.pages) {}

  absl::Status Start(v1::StartGroup request);
  void Release(int64_t group_id);

  bool idle() const { return groups_.empty() && in_flight_.empty(); }
  double used_share() const { return 1 - static_cast<double>(pool_.free()) / pool_.size(); }
  int64_t preemptions() const { return preemptions_; }

  // The next step, or none until Advance has been called. A sequence that turns out to have stopped
  // in the step before wastes a row of this one.
  std::optional<StepPlan> Plan();
  // `tokens` and `logprobs` answer the draws of the oldest step in flight. Returns the groups that
  // they finish.
  std::vector<v1::GroupFinished> Advance(std::span<const int64_t> tokens,
                                         std::span<const float> logprobs,
                                         const v1::WeightVersion& version, double now);

 private:
  enum class State { kWaiting, kRunning, kFinished };

  struct Sequence {
    uint64_t seed = 0;
    State state = State::kWaiting;
    v1::Trajectory trajectory;
    PagedTokens cached;
    int32_t most_tokens = 0;
    int32_t draws = 0;      // with those still in flight
    int32_t last_draw = 0;  // its index in its step

    bool Decodes() const { return state == State::kRunning && draws < most_tokens; }
  };

  struct Group {
    v1::StartGroup request;
    std::vector<Sequence> sequences;
    PagedTokens prompt;  // held while any sequence runs
    double first_token_time = 0;

    int32_t Count(State state) const;
  };

  using Drawing = std::vector<std::pair<Group*, Sequence*>>;

  void PlanPrefill(StepPlan& plan);
  bool Admit(Group& group, int32_t& running, StepPlan& plan);
  void PlanDecode(StepPlan& plan);
  int32_t PagesForNextTokens() const;
  void PreemptNewest();
  void Stop(Group& group, Sequence& sequence, State state);
  void Forget(std::list<Group>::iterator group);
  void Draw(Group& group, Sequence& sequence, int64_t row, StepPlan& plan);

  const SchedulerLimits limits_;
  PagePool pool_;
  std::list<Group> groups_;
  Drawing drawing_;                // of the step being planned
  std::deque<Drawing> in_flight_;  // oldest first; null for a group that is gone
  int64_t preemptions_ = 0;
};

}  // namespace hone
