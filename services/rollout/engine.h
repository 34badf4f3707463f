// Samples groups from each tenant's served weights, one pass through the model at a time.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "hone/v1/workers.pb.h"
#include "services/rollout/model_runner.h"
#include "services/rollout/scheduler.h"

namespace hone {

struct ServedWeights {
  std::shared_ptr<const Decoder> decoder;
  std::shared_ptr<const Adapter> adapter;  // may be null
  v1::WeightVersion version;
};

struct EngineOptions {
  SchedulerLimits limits;
  bool fp8_cache = false;
  bool graphs = true;
  bool needs_images = false;  // so a missing one fails its run
};

class Engine {
 public:
  struct StepResult : StepOutcome {
    int64_t prefilled_tokens = 0;
    int64_t sampled_tokens = 0;
    int64_t preemptions = 0;
    int64_t decoded_tenants = 0;  // 0 in a prefill
    // These have no outcome. Remove them before the next step.
    std::map<TenantId, absl::Status> failures;
  };

  // It begins with tenant 0.
  Engine(ServedWeights weights, const EngineOptions& options);

  // Its model must have the others' shape. The cache grows to the sum of the tenants' pages
  // and states.
  TenantId AddTenant(ServedWeights weights, int32_t pages, int32_t shortest_completion = 0,
                     int32_t states = 0);
  void RemoveTenant(TenantId tenant);

  const ServedWeights& weights(TenantId tenant = 0) const { return tenants_.at(tenant).weights; }
  const Scheduler& scheduler() const { return scheduler_; }

  // These four are the Scheduler's.
  absl::Status Start(v1::StartGroup request, Client client = {}, int32_t top_logprobs = 0);
  absl::Status Extend(const v1::ExtendSequence& request, Client client = {});
  void End(int64_t group_id, int32_t sequence, Client client = {}) {
    scheduler_.End(group_id, sequence, client);
  }
  void Release(int64_t group_id, Client client = {}) { scheduler_.Release(group_id, client); }
  // Sequences under way keep their KV and go on under the new weights.
  void Serve(ServedWeights weights, TenantId tenant = 0);

  // Queues what steps it can, and finishes the oldest, if there is one.
  StepResult Step();

 private:
  struct Tenant {
    ServedWeights weights;
    int32_t pages = 0;
    int32_t states = 0;
  };

  struct QueuedStep {
    PendingTokens pending;
    TenantVersions versions;
    int64_t prefilled_tokens = 0;  // 0 in a decode step
  };

  absl::Status CheckIds(absl::Span<const int32_t> ids) const;
  absl::StatusOr<std::shared_ptr<const PromptImages>> LoadImages(const v1::StartGroup& request,
                                                                 TenantId tenant) const;
  void Queue(const StepPlan& plan);

  const int64_t vocab_;
  const int64_t routed_;  // experts for each token
  const bool needs_images_;
  std::map<TenantId, Tenant> tenants_;
  Scheduler scheduler_;
  ModelRunner runner_;
  std::deque<QueuedStep> queued_;
};

}  // namespace hone
