#include "services/rollout/rollout_service.h"

#include <atomic>
#include <mutex>

#include "common/base/status.h"
#include "common/service/log.h"
#include "services/rollout/engine_loop.h"
#include "services/rollout/http/api_server.h"
#include "services/rollout/served_model.h"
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
        metrics_(metrics),
        version_(metrics.Gauge("hone_rollout_weights_step", "The step of the served weights.")) {}

  absl::Status Run() {
    const c10::InferenceMode no_autograd;
    while (true) {
      HONE_RETURN_IF_ERROR(TakeCommands());
      if (!idle()) HONE_RETURN_IF_ERROR(Step());
      // The trainer waits until the run's groups are sampled, and then trains while their rewards
      // run. The other way round, it would use up its batches first, and then wait for the rewards.
      if (idle() || !loop_->engine().scheduler().IsRunning(Owner::kRun)) turn_ = {};
    }
  }

 private:
  bool idle() const { return !loop_ || loop_->idle(); }

  void HoldTurn() {
    if (!turn_) turn_ = host_.TakeTurn(base_.backend);
  }

  absl::Status TakeCommands() {
    const bool was_idle = idle();
    while (true) {
      // The link itself fails when the orchestrator is lost.
      const absl::Duration wait =
          idle() && !turn_ ? absl::Minutes(1) : (was_idle ? kBurstGap : absl::ZeroDuration());
      HONE_ASSIGN_OR_RETURN(auto command, link_.Receive(wait));
      if (!command) {
        woken_ = false;
        return absl::OkStatus();
      }
      HONE_RETURN_IF_ERROR(Handle(*command));
    }
  }

  absl::Status Handle(v1::WorkerCommand& command) {
    if (command.has_load_run()) run_ = RunKey::Of(command);
    if (command.has_load_run()) return Load(command.load_run());
    switch (loop_ ? command.command_case() : v1::WorkerCommand::COMMAND_NOT_SET) {
      case v1::WorkerCommand::kStartGroup:
        return loop_->engine().Start(std::move(*command.mutable_start_group()));
      case v1::WorkerCommand::kExtendSequence:
        return loop_->engine().Extend(command.extend_sequence());
      case v1::WorkerCommand::kEndSequence:
        loop_->engine().End(command.end_sequence().group_id(), command.end_sequence().sequence());
        return absl::OkStatus();
      case v1::WorkerCommand::kReleaseGroup:
        loop_->engine().Release(command.release_group().group_id());
        return absl::OkStatus();
      case v1::WorkerCommand::kUpdateWeights:
        return Update(command.update_weights().weights());
      default:
        return absl::FailedPreconditionError(absl::StrCat(
            "a rollout server cannot carry out command ", command.command_case(), " now"));
    }
  }

  absl::Status Load(const v1::LoadRun& run) {
    const v1::RunSpec& spec = run.spec();
    HONE_ASSIGN_OR_RETURN(base_, OpenBaseModel(spec));
    UseOwnQueue(base_.backend.device, /*urgent=*/true);
    const MemoryPlan memory = host_.Plan(base_, spec);
    SchedulerLimits limits = {memory.kv_pages, memory.running_sequences, memory.prefill_tokens,
                              StepsInFlight(base_.backend)};
    // Version 0 is the base model, unless the orchestrator sends other weights first.
    AdaptedModel first;
    HONE_ASSIGN_OR_RETURN(first.decoder, host_.Frozen(base_));
    updates_.emplace(base_, first.decoder);
    if (!run.adapter_path().empty()) {
      HONE_ASSIGN_OR_RETURN(first,
                            WithAdapterFolder(first.decoder, base_.source, run.adapter_path()));
    }
    // Set at all, it says that no memory need be left for a trainer.
    if (run.has_adapter_path()) {
      limits = PlanServing(*first.decoder, spec);
      limits.pages = std::max(limits.pages, PagesFor(spec.model().seq_len()) + 1);
    }
    limits.shortest_completion = spec.model().debug().shortest_completion();
    LogInfo("the KV cache holds ", int64_t{limits.pages} * kPageTokens, " tokens");
    loop_.emplace(
        ServedWeights{first.decoder, first.adapter},
        EngineOptions{limits, spec.rollout().kv_cache_dtype() == v1::KV_CACHE_DTYPE_FP8,
                      spec.model().cuda_graphs()},
        spec.model().seq_len(),
        [this] {
          if (!woken_.exchange(true)) link_.Wake();
        },
        metrics_);
    if (spec.rollout().api_port() != 0) {
      HONE_ASSIGN_OR_RETURN(api_, StartApiServer(spec, base_.folder, loop_->port(), metrics_));
    }
    v1::WorkerEvent event;
    *event.mutable_run_loaded() = base_.Describe();
    return link_.Send(run_, std::move(event));
  }

  absl::Status Update(const v1::PublishedWeights& published) {
    HONE_ASSIGN_OR_RETURN(const TensorSource source,
                          OpenPublishedWeights(published, host_.in_process()));
    HoldTurn();
    HONE_ASSIGN_OR_RETURN(ServedWeights next, updates_->Load(source, published.version()));
    loop_->engine().Serve(std::move(next));
    version_.Set(static_cast<double>(published.version().step()));
    v1::WorkerEvent event;
    *event.mutable_weights_updated()->mutable_version() = published.version();
    return link_.Send(run_, std::move(event));
  }

  absl::Status Step() {
    HoldTurn();
    HONE_ASSIGN_OR_RETURN(StepOutcome outcome, loop_->Step());
    for (v1::GroupFinished& group : outcome.finished) {
      v1::WorkerEvent event;
      *event.mutable_group_finished() = std::move(group);
      HONE_RETURN_IF_ERROR(link_.Send(run_, std::move(event)));
    }
    for (v1::TurnFinished& finished : outcome.turns) {
      v1::WorkerEvent event;
      *event.mutable_turn_finished() = std::move(finished);
      HONE_RETURN_IF_ERROR(link_.Send(run_, std::move(event)));
    }
    return absl::OkStatus();
  }

  WorkerHost& host_;
  WorkerLink& link_;
  std::unique_lock<std::mutex> turn_;
  // One wake-up waits at a time, since each would hold the commands behind it for a step.
  std::atomic<bool> woken_ = false;
  Metrics& metrics_;
  RunKey run_;
  BaseModel base_;
  std::optional<WeightUpdates> updates_;
  std::optional<EngineLoop> loop_;
  std::unique_ptr<ApiServer> api_;
  prometheus::Gauge& version_;
};

}  // namespace

HostedService RolloutService(WorkerHost& host) {
  return {v1::WORKER_ROLE_ROLLOUT, [&host](WorkerLink& link, Metrics& metrics) {
            return RolloutLoop(host, link, metrics).Run();
          }};
}

}  // namespace hone
