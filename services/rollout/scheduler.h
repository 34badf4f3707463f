// Continuous batching: decides which tokens go through the model next. It touches no tensors.
//
// A run's groups are served in the order they came, and the runs' before the API's. Of several
// runs, the one that uses the least goes first. A group's prompt has one set of pages, which all
// its sequences read. A sequence that has to give up its pages keeps its tokens, and is prefilled
// again.
#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "services/rollout/api_port.h"
#include "services/rollout/live_group.h"
#include "services/rollout/page_pool.h"
#include "services/rollout/step_plan.h"
#include "services/rollout/tenant_use.h"

namespace hone {

struct SchedulerLimits {
  int32_t pages = 0;
  int32_t running_sequences = 0;
  int32_t prefill_tokens = 0;       // in one step, unless a single sequence needs more
  int32_t steps_in_flight = 1;      // 2 plans a step before the tokens of the last are known
  int32_t shortest_completion = 0;  // the first tenant's; see ModelDebugSpec
  bool mixed_prefills = true;       // whether several tenants may be prefilled in one step
  int32_t states = 0;               // of recurrent layers: none, or at least 2
};

// The answers to a step's draws.
struct StepTokens {
  std::span<const int64_t> ids;
  std::span<const float> logprobs;
  // For each ranked draw, equally many of the likeliest tokens.
  std::span<const int64_t> top_ids;
  std::span<const float> top_logprobs;
  int64_t top_count = 0;
  // If the plan asked: equally many for each of its rows.
  std::span<const int32_t> experts;
  int64_t experts_count = 0;
};

struct RunOutcome {
  std::vector<v1::GroupFinished> finished;
  std::vector<v1::TurnFinished> turns;
  int64_t sampled_tokens = 0;
  bool finite = true;  // of the log-probs
};

struct StepOutcome {
  std::map<TenantId, RunOutcome> runs;                   // those that drew in the step
  std::vector<std::pair<int64_t, ApiToken>> api_tokens;  // with their group's id
};

using TenantVersions = std::map<TenantId, v1::WeightVersion>;

class Scheduler {
 public:
  // It begins with tenant 0.
  explicit Scheduler(const SchedulerLimits& limits)
      : limits_(limits), pool_(limits.pages, limits.states) {
    AddTenant(limits.shortest_completion);
  }

  TenantId AddTenant(int32_t shortest_completion = 0);
  // With all its groups. Its draws in flight are thrown away.
  void RemoveTenant(TenantId tenant);
  // Tenants share steps only if these are equal, as they are at first.
  void SetDecoder(TenantId tenant, const void* decoder) { tenants_.at(tenant).decoder = decoder; }
  void Enlarge(int32_t pages, int32_t states = 0) { pool_.Enlarge(pages, states); }

  absl::Status Start(v1::StartGroup request, Client client = {}, int32_t top_logprobs = 0,
                     std::shared_ptr<const PromptImages> images = nullptr);
  absl::Status Extend(const v1::ExtendSequence& request, Client client = {});
  void End(int64_t group_id, int32_t sequence, Client client = {});
  void Release(int64_t group_id, Client client = {});

  // Nothing can be done until one of those four is called.
  bool idle() const { return in_flight_.empty() && (groups_.empty() || stalled_); }
  // Whether any run has sequences queued or running.
  bool SamplesForRuns() const;
  TenantUses uses() const { return CountUse(groups_); }
  int32_t pages() const { return pool_.size(); }
  double used_share() const { return 1 - static_cast<double>(pool_.free()) / pool_.size(); }
  int32_t pages_reached() const { return pool_.reached(); }
  int64_t preemptions() const { return preemptions_; }

  // The next step. There is none until Advance has been called, or if it turns out to be idle. A
  // sequence that stopped in the step before wastes a row of this one.
  std::optional<StepPlan> Plan();
  // For the oldest step in flight, with the versions that its tenants had when it was planned.
  StepOutcome Advance(const StepTokens& tokens, const TenantVersions& versions, double now);

 private:
  using Groups = std::list<LiveGroup>;

  struct Tenant {
    int32_t shortest_completion = 0;
    const void* decoder = nullptr;
    // By `ticks_`.
    int64_t last_admitted = 0;
    int64_t last_decoded = 0;
  };

  struct Draw {
    LiveGroup* group = nullptr;  // null if it is gone
    LiveSequence* sequence = nullptr;
    int32_t stops = 0;
    int32_t rank = 0;  // its index among the ranked draws
  };

  // Rows of a step whose experts are wanted: a prompt's, or some of a sequence's.
  struct Routed {
    LiveGroup* group = nullptr;
    LiveSequence* sequence = nullptr;
    int32_t stops = 0;
    int64_t first_row = 0;
    int32_t first_token = 0;
    int32_t end = 0;
  };

  struct Step {
    std::vector<Draw> draws;
    std::vector<Routed> routed;
  };

  // The running sequences, while a step is planned.
  struct Running {
    int32_t run = 0;
    int32_t api = 0;

    // Those that a group has to make do with.
    int32_t Ahead(Owner owner) const { return owner == Owner::kRun ? run : run + api; }
  };

  using Waiting = std::map<TenantId, std::deque<LiveGroup*>>;

  // scheduler.cc
  Groups::iterator Find(int64_t group_id, Client client);
  absl::Status CheckRoom(int32_t prompt_tokens, int64_t own_tokens) const;
  void BeginTurn(LiveSequence& sequence, int32_t max_tokens, Client client) const;
  void Stop(LiveGroup& group, LiveSequence& sequence, Phase phase);
  void FreePages(LiveGroup& group, LiveSequence& sequence);
  void Abandon(Groups::iterator group);
  void Forget(Groups::iterator group);
  void Accept(const Draw& draw, ApiToken token, const v1::WeightVersion& version,
              StepOutcome& outcome);
  static void LogExperts(const Routed& rows, const StepTokens& tokens);
  static v1::Trajectory TakeTurn(LiveSequence& sequence);

  // step_planning.cc
  void PlanPrefill(StepPlan& plan);
  bool CanJoin(TenantId tenant, const StepPlan& plan) const;
  bool Admit(LiveGroup& group, Running& running, StepPlan& plan);
  void AddOwnRows(LiveGroup& group, LiveSequence& sequence, int32_t end, StepPlan& plan);
  void AddPrompt(LiveGroup& group, StepPlan& plan);
  void AddExtension(LiveGroup& group, LiveSequence& sequence, StepPlan& plan);
  void AddPrefill(LiveGroup& group, LiveSequence& sequence, size_t root, StepPlan& plan);
  void PlanDecode(StepPlan& plan);
  int32_t PagesForNextTokens() const;
  void AddDraw(LiveGroup& group, LiveSequence& sequence, int64_t row, StepPlan& plan);

  // fair_shares.cc
  TenantId Neediest(const Waiting& waiting) const;
  const void* NextDecoder() const;
  bool ClaimsPlaces(const LiveGroup& group) const;
  bool MakeRoom(const LiveGroup& group, const LiveSequence& sequence, bool alone,
                const StepPlan& plan, Running& running);
  bool TakePlace(Client client, const StepPlan& plan, Running& running);
  bool TakePages(TenantId tenant, int32_t pages, const StepPlan& plan, Running& running);
  void ReclaimPages();
  bool PreemptApi();
  bool PreemptNewest(Client client, bool keep_pages = false);
  bool EvictNewest(TenantId tenant, const LiveGroup* older_stay = nullptr,
                   const LiveSequence* spared = nullptr);

  const SchedulerLimits limits_;
  PagePool pool_;
  std::map<TenantId, Tenant> tenants_;
  TenantId next_tenant_ = 0;
  int64_t ticks_ = 0;
  int32_t prefills_in_a_row_ = 0;
  Groups groups_;                // by client, and then oldest first
  std::vector<Draw> drawing_;    // of the step being planned
  std::vector<Routed> routing_;  // likewise
  std::deque<Step> in_flight_;   // oldest first
  bool stalled_ = false;
  int64_t preemptions_ = 0;
};

}  // namespace hone
