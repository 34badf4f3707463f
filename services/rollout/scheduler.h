// Continuous batching: decides which tokens go through the model next. It touches no tensors.
//
// Groups are served in the order they came. A group's prompt has one set of pages, which all its
// sequences read. When pages run out, the newest sequences give theirs up; they keep their tokens,
// and are prefilled again when there is room.
#pragma once

#include <cstdint>
#include <list>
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
  int32_t prefill_tokens = 0;  // in one step, unless a single sequence needs more
};

class Scheduler {
 public:
  explicit Scheduler(const SchedulerLimits& limits) : limits_(limits), pool_(limits.pages) {}

  absl::Status Start(v1::StartGroup request);
  void Release(int64_t group_id);

  bool idle() const { return groups_.empty(); }
  double used_share() const { return 1 - static_cast<double>(pool_.free()) / pool_.size(); }
  int64_t preemptions() const { return preemptions_; }

  // Call these two in turn, with nothing between them, while not idle. `tokens` and `logprobs`
  // answer the plan's draws. Returns the groups that they finish.
  StepPlan Plan();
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
  };

  struct Group {
    v1::StartGroup request;
    std::vector<Sequence> sequences;
    PagedTokens prompt;  // held while any sequence runs
    double first_token_time = 0;

    int32_t Count(State state) const;
  };

  void PlanPrefill(StepPlan& plan);
  bool Admit(Group& group, int32_t& running, StepPlan& plan);
  void PlanDecode(StepPlan& plan);
  int32_t PagesForNextTokens() const;
  void PreemptNewest();
  void Stop(Group& group, Sequence& sequence, State state);
  void Draw(Group& group, Sequence& sequence, int64_t row, StepPlan& plan);

  const SchedulerLimits limits_;
  PagePool pool_;
  std::list<Group> groups_;
  std::vector<std::pair<Group*, Sequence*>> drawing_;
  int64_t preemptions_ = 0;
};

}  // namespace hone
