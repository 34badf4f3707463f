// The driver while all goes well.
#include "services/orchestrator/runs/run_driver.h"

#include <cmath>

#include "common/base/status.h"
#include "common/service/log.h"
#include "common/spec/resolve.h"
#include "common/spec/trained_layout.h"
#include "services/orchestrator/loop/eval_loop.h"
#include "services/orchestrator/rl/rl_loop.h"
#include "services/orchestrator/sft/sft_loop.h"

namespace hone {
namespace {

// How often deadlines and gauges are looked at when nothing happens.
constexpr double kTickSeconds = 0.25;

std::string NotSaved(int64_t step, const absl::Status& why) {
  return absl::StrCat("the checkpoint of step ", step,
                      " was not saved, and the earlier ones are kept: ", why.message());
}

}  // namespace

RunDriver::RunDriver(const RunParts& parts, int64_t attempt,
                     const std::optional<v1::RunError>& loss)
    : spec_(parts.spec),
      options_(parts.options),
      inputs_(parts.inputs),
      start_(parts.start),
      wishes_(parts.wishes),
      attempt_(attempt),
      restores_(start_.has_checkpoint || !StartsAsBase(spec_)),
      inbox_(parts.inbox),
      crew_(parts.crew),
      recorder_(parts.recorder),
      status_(parts.status),
      roster_(options_, Samples(spec_), loss),
      checkpointer_(spec_, inputs_, recorder_.scores(), start_.position.step, start_.recovers),
      sampler_(
          spec_, inputs_,
          {std::bind_front(&WorkerPool::Crew::Send, &crew_),
           [&inbox = inbox_, attempt](Callback call) { inbox.Push({attempt, std::move(call)}); },
           parts.code.judge(), parts.code.environments()},
          recorder_) {
  LoopContext context = {
      spec_,
      inputs_,
      recorder_,
      sampler_,
      std::bind_front(&WorkerPool::Crew::Send, &crew_),
      [this] { SaveIfDue(/*is_last=*/false); },
      {start_.position, restores_, start_.rebatched, start_.recorded_step,
       recorder_.scores().contains(start_.recorded_step), start_.kept, start_.splits}};
  if (options_.evaluate) {
    loop_ = std::make_unique<EvalLoop>(std::move(context));
  } else if (TrainsOnSamples(spec_)) {
    loop_ = std::make_unique<RlLoop>(std::move(context));
  } else {
    loop_ = std::make_unique<SftLoop>(std::move(context));
  }
}

AttemptEnd RunDriver::Drive() {
  if (const absl::Status started = loop_->Start(); !started.ok()) Fail(ToRunError(started));
  while (!end_ || exporting_ || checkpointer_.busy()) {
    if (std::optional<Letter> letter = inbox_.Pop(absl::Seconds(kTickSeconds))) {
      if (letter->attempt == attempt_) Open(*std::move(letter));
    }
    if (!end_ && loop_->done()) Finish(v1::RUN_STATE_SUCCEEDED);
    ObeyWishes();
    ReleaseDrainedServers();
    CheckDeadlines();
    Show();
  }
  return *end_;
}

void RunDriver::Open(Letter letter) {
  if (const Callback* callback = std::get_if<Callback>(&letter.content)) {
    // What the user's code says of abandoned work cannot change how the run ended.
    if (const absl::Status called = (*callback)(); !called.ok() && !end_) Fail(ToRunError(called));
    return;
  }
  WorkerNews& news = std::get<WorkerNews>(letter.content);
  if (news.kind == WorkerNews::Kind::kJoined) {
    roster_.Add(news.worker);
    roster_changed_ = true;
  } else if (!roster_.Has(news.worker.lease)) {
    return;
  } else if (news.kind == WorkerNews::Kind::kReleased) {
    RemoveServer(news.worker, Blame(news.worker, "went to another run"));
  } else if (news.kind == WorkerNews::Kind::kLost) {
    OnLost(news);
  } else if (const absl::Status handled = Handle(news.worker, std::move(news.event));
             !handled.ok()) {
    Fail(ToRunError(handled));
  }
}

absl::Status RunDriver::Handle(const Worker& worker, v1::WorkerEvent event) {
  const bool from_trainer = trainer_ && trainer_->lease == worker.lease;
  if (event.has_run_loaded()) return OnLoaded(worker, event.run_loaded());
  if (event.has_draining() && worker.trains()) {
    HandOver({.error = Blame(worker, "was told to stop")});
  } else if (event.has_draining()) {
    roster_.Drain(worker.lease);
    sampler_.DrainServer(worker.lease);
  } else if (event.has_group_finished()) {
    return sampler_.OnGroupFinished(worker.lease, std::move(*event.mutable_group_finished()));
  } else if (event.has_turn_finished()) {
    return sampler_.OnTurnFinished(worker.lease, event.turn_finished());
  } else if (event.has_weights_updated()) {
    sampler_.OnWeightsUpdated(worker.lease, event.weights_updated());
  } else if (event.has_weights_sent() && worker.trains()) {
    sampler_.relay().OnSent(event.weights_sent());
  } else if (event.has_training_restored() && worker.trains() && !trainer_) {
    return OnTrainerReady(worker, event.training_restored().weights());
  } else if (event.has_batch_trained() && from_trainer) {
    return OnTrained(event.batch_trained());
  } else if (event.has_batch_evaluated() && from_trainer) {
    return loop_->OnBatchEvaluated(event.batch_evaluated());
  } else if (event.has_batch_scored() && from_trainer) {
    return loop_->OnBatchScored(event.batch_scored());
  } else if (event.has_checkpoint_saved() && from_trainer && checkpointer_.busy()) {
    OnSaved(event.checkpoint_saved());
  } else if (event.has_result_exported() && from_trainer && exporting_) {
    return OnExported(event.result_exported());
  } else {
    LogWarning("ignoring an unexpected event from ", worker.Describe());
  }
  return absl::OkStatus();
}

absl::Status RunDriver::OnLoaded(const Worker& worker, const v1::RunLoaded& loaded) {
  LogInfo(worker.Describe(), " has loaded the model: ", loaded.device());
  for (const std::string& warning : loaded.warnings())
    recorder_.Warn(absl::StrCat(worker.Describe(), ": ", warning));
  if (worker.trains()) recorder_.TrainerLoaded(loaded.runtime());
  if (end_) return absl::OkStatus();
  running_ |= !worker.trains() || !TrainsOnSamples(spec_);
  if (worker.trains() || options_.evaluate) {
    status_.Update([&](v1::Run& run) {
      run.set_device(loaded.device());
      if (worker.trains() && loaded.has_peak_flops()) run.set_peak_flops(loaded.peak_flops());
    });
  }
  if (!worker.trains()) {
    sampler_.AddServer(worker.lease, worker.Describe());
    return absl::OkStatus();
  }
  if (!restores_) return OnTrainerReady(worker, {});
  v1::WorkerCommand command;
  v1::RestoreTraining& restore = *command.mutable_restore_training();
  restore.set_step(start_.position.step);
  restore.set_skip_optimizer(start_.skips_optimizer);
  if (start_.has_checkpoint) restore.set_shared_folder(start_.checkpoint.string());
  crew_.Send(worker.lease, std::move(command));
  return absl::OkStatus();
}

absl::Status RunDriver::OnTrainerReady(const Worker& worker, const v1::PublishedWeights& weights) {
  if (end_) return absl::OkStatus();
  trainer_ = worker;
  sampler_.relay().SetTrainer(worker.lease);
  if (start_.recorded_step > start_.position.step) {
    LogInfo("replaying steps ", start_.position.step + 1, " to ", start_.recorded_step);
  }
  return loop_->SetTrainer(worker.lease, weights);
}

absl::Status RunDriver::OnTrained(const v1::BatchTrained& trained) {
  const int64_t step = trained.weights().version().step();
  failed_steps_in_a_row_ =
      std::isfinite(trained.metrics().grad_norm()) ? 0 : failed_steps_in_a_row_ + 1;
  if (failed_steps_in_a_row_ == 1 && step > start_.recorded_step) {
    recorder_.Warn(
        absl::StrCat("step ", step, ": the gradient is not finite, so it was not applied"));
  }
  HONE_RETURN_IF_ERROR(loop_->OnBatchTrained(trained));
  if (failed_steps_in_a_row_ < kDivergedSteps) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("training has diverged: no gradient since step ", step - failed_steps_in_a_row_,
                   " was finite, so these weights are not saved; lower optim.lr"));
}

// A checkpoint that cannot be saved is no reason to stop training.
void RunDriver::SaveIfDue(bool is_last) {
  const int64_t step = loop_->sent_step();
  // Weights that may be broken must not push good checkpoints out.
  if (failed_steps_in_a_row_ > 0 && !is_last) return;
  if (!trainer_ || !checkpointer_.IsDue(step, is_last)) return;
  const auto position = step == loop_->version() ? std::optional(loop_->position()) : std::nullopt;
  absl::StatusOr<v1::SaveCheckpoint> save = checkpointer_.Begin(step, position, trainer_->lease);
  if (!save.ok()) return recorder_.Warn(NotSaved(step, save.status()));
  v1::WorkerCommand command;
  *command.mutable_save_checkpoint() = *std::move(save);
  crew_.Send(trainer_->lease, std::move(command));
}

void RunDriver::OnSaved(const v1::CheckpointSaved& saved) {
  const int64_t step = saved.version().step();
  recorder_.Sync().IgnoreError();  // the weights matter more
  const absl::Status committed = checkpointer_.Commit(saved, loop_->position());
  if (!committed.ok()) return recorder_.Warn(NotSaved(step, committed));
  LogInfo("saved the checkpoint of step ", step);
  status_.Update([&](v1::Run& run) { run.set_checkpoint_step(step); });
  recorder_.ForgetBatchesThrough(checkpointer_.OldestFallback());
}

std::string RunDriver::WaitingFor() const {
  if (roster_.LacksTrainer()) {
    if (std::string awaited = crew_.AwaitedTrainer(); !awaited.empty()) return awaited;
    const bool both = roster_.LacksServer() && options_.submitted && !since_cancel_;
    return both ? "a trainer and a rollout server" : "a trainer";
  }
  if (trainer_ && loop_->version() < start_.recorded_step) {
    return absl::StrCat("the replay of steps ", start_.position.step + 1, " to ",
                        start_.recorded_step);
  }
  return roster_.LacksServer() && !end_ && !since_cancel_ ? "a rollout server" : "";
}

void RunDriver::Show() {
  // A run that its operator started is never queued, and does not go back to starting.
  const bool started = running_ || (attempt_ > 1 && !options_.submitted);
  v1::RunState state = started ? v1::RUN_STATE_RUNNING : v1::RUN_STATE_STARTING;
  if (options_.submitted && roster_.LacksTrainer()) state = v1::RUN_STATE_QUEUED;
  if (since_cancel_) state = v1::RUN_STATE_CANCELLING;
  const bool new_names = std::exchange(roster_changed_, false) && options_.submitted;
  if (std::pair now(state, WaitingFor()); !IsEnding() || state == v1::RUN_STATE_CANCELLING) {
    if (new_names || shown_ != now) {
      status_.Update([&](v1::Run& run) {
        run.set_state(state);
        now.second.empty() ? run.clear_waiting_for() : run.set_waiting_for(now.second);
        if (new_names) SetWorkers(roster_.Names(), run);
      });
    }
    shown_ = std::move(now);
  }

  if (since_gauges_.seconds() < kTickSeconds) return;
  since_gauges_.Lap();
  RunMetrics& metrics = recorder_.metrics();
  metrics.Gauge("hone_run_ready_batches", "Batches that wait for the trainer.")
      .Set(loop_->ready_batches());
  if (!Samples(spec_)) return;
  metrics.Gauge("hone_run_waiting_groups", "Groups that wait for a server or for newer weights.")
      .Set(sampler_.schedule().waiting_count());
  metrics.Gauge("hone_run_sampling_groups", "Groups on a rollout server.")
      .Set(sampler_.schedule().running_count());
  metrics.Gauge("hone_run_scoring_groups", "Groups that wait for their rewards.")
      .Set(sampler_.scoring_count());
  metrics.Gauge("hone_run_weight_sync_seconds", "How long all servers took to get new weights.")
      .Set(sampler_.relay().sync_seconds().value_or(0));
  const std::optional<v1::PublishedWeights>& weights = sampler_.relay().latest();
  if (!weights || !weights->has_snapshot_bytes()) return;
  metrics.Gauge("hone_run_weight_update_bytes", "What the latest weights take after those before.")
      .Set(weights->update_bytes());
  metrics.Gauge("hone_run_weight_snapshot_bytes", "What they take whole.")
      .Set(weights->snapshot_bytes());
}

}  // namespace hone
