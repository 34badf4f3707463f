#include "services/rollout/rollout_service.h"

#include "common/base/status.h"
#include "common/service/log.h"
#include "services/rollout/weight_updates.h"

namespace hone {
namespace {

// Groups arrive in a burst. After one, an idle server waits this long for the next, so that they
// are prefilled and decoded together.
constexpr absl::Duration kBurstGap = absl::Milliseconds(2);

class RolloutLoop {
 public:
  RolloutLoop(WorkerHost& host, WorkerLink& link, Metrics& metrics)
      : host_(host),
        link_(link),
        sampled_(metrics.Counter("hone_rollout_sampled_tokens_total", "Tokens sampled.")),
        prefilled_(metrics.Counter("hone_rollout_prefilled_tokens_total", "Tokens prefilled.")),
        preemptions_(metrics.Counter("hone_rollout_preemptions_total",
                                     "Sequences that gave up their KV pages.")),
        kv_use_(metrics.Gauge("hone_rollout_kv_usage_ratio", "The share of KV pages in use.")),
        version_(metrics.Gauge("hone_rollout_weights_step", "The step of the served weights.")) {}

  absl::Status Run() {
    const c10::InferenceMode no_autograd;
    while (true) {
      HONE_RETURN_IF_ERROR(TakeCommands());
      if (!idle()) HONE_RETURN_IF_ERROR(Step());
    }
  }

 private:
  bool idle() const { return !engine_ || engine_->scheduler().idle(); }

  absl::Status TakeCommands() {
    const bool was_idle = idle();
    while (true) {
      // The link itself fails when the orchestrator is lost.
      const absl::Duration wait =
          idle() ? absl::Minutes(1) : (was_idle ? kBurstGap : absl::ZeroDuration());
      HONE_ASSIGN_OR_RETURN(auto command, link_.Receive(wait));
      if (!command) return absl::OkStatus();
      HONE_RETURN_IF_ERROR(Handle(*command));
    }
  }

  absl::Status Handle(v1::WorkerCommand& command) {
    if (command.has_load_run()) return Load(command.load_run().spec());
    if (engine_ && command.has_start_group()) {
      return engine_->Start(std::move(*command.mutable_start_group()));
    }
    if (engine_ && command.has_update_weights()) return Update(command.update_weights().weights());
    if (engine_ && command.has_release_group()) {
      engine_->Release(command.release_group().group_id());
      return absl::OkStatus();
    }
    return absl::FailedPreconditionError(
        absl::StrCat("a rollout server cannot carry out command ", command.command_case(), " now"));
  }

  absl::Status Load(const v1::RunSpec& spec) {
    HONE_ASSIGN_OR_RETURN(base_, OpenBaseModel(spec));
    UseOwnQueue(base_.backend.device, /*urgent=*/true);
    const MemoryPlan memory = host_.Plan(base_, spec);
    LogInfo("the KV cache holds ", int64_t{memory.kv_pages} * kPageTokens, " tokens");
    // Version 0 is the base model, unless the orchestrator sends other weights first.
    HONE_ASSIGN_OR_RETURN(const auto decoder, host_.Frozen(base_));
    updates_.emplace(base_, decoder);
    const SchedulerLimits limits = {
        .pages = memory.kv_pages,
        .running_sequences = memory.running_sequences,
        .prefill_tokens = memory.prefill_tokens,
        // A CPU does a step as it is queued, so planning ahead would only waste rows.
        .steps_in_flight = base_.backend.device.is_cpu() ? 1 : 2,
        .shortest_completion = spec.model().debug().shortest_completion()};
    engine_.emplace(ServedWeights{.decoder = decoder},
                    EngineOptions{limits, spec.rollout().kv_cache_dtype() == v1::KV_CACHE_DTYPE_FP8,
                                  spec.model().cuda_graphs()});
    v1::WorkerEvent event;
    *event.mutable_run_loaded() = base_.Describe();
    return link_.Send(std::move(event));
  }

  absl::Status Update(const v1::PublishedWeights& published) {
    HONE_ASSIGN_OR_RETURN(const TensorSource source,
                          OpenPublishedWeights(published, host_.in_process()));
    const auto turn = host_.TakeTurn(base_.backend);
    HONE_ASSIGN_OR_RETURN(ServedWeights next, updates_->Load(source, published.version()));
    engine_->Serve(std::move(next));
    version_.Set(static_cast<double>(published.version().step()));
    v1::WorkerEvent event;
    *event.mutable_weights_updated()->mutable_version() = published.version();
    return link_.Send(std::move(event));
  }

  absl::Status Step() {
    const int64_t preemptions = engine_->scheduler().preemptions();
    const auto turn = host_.TakeTurn(base_.backend);
    HONE_ASSIGN_OR_RETURN(Engine::StepResult result, engine_->Step());
    sampled_.Increment(static_cast<double>(result.sampled_tokens));
    prefilled_.Increment(static_cast<double>(result.prefilled_tokens));
    preemptions_.Increment(static_cast<double>(engine_->scheduler().preemptions() - preemptions));
    kv_use_.Set(engine_->scheduler().used_share());
    for (v1::GroupFinished& group : result.finished) {
      v1::WorkerEvent event;
      *event.mutable_group_finished() = std::move(group);
      HONE_RETURN_IF_ERROR(link_.Send(std::move(event)));
    }
    return absl::OkStatus();
  }

  WorkerHost& host_;
  WorkerLink& link_;
  BaseModel base_;
  std::optional<WeightUpdates> updates_;
  std::optional<Engine> engine_;
  prometheus::Counter& sampled_;
  prometheus::Counter& prefilled_;
  prometheus::Counter& preemptions_;
  prometheus::Gauge& kv_use_;
  prometheus::Gauge& version_;
};

}  // namespace

HostedService RolloutService(WorkerHost& host) {
  return {v1::WORKER_ROLE_ROLLOUT, [&host](WorkerLink& link, Metrics& metrics) {
            return RolloutLoop(host, link, metrics).Run();
          }};
}

}  // namespace hone
