#include "services/orchestrator/runs/run_driver.h"

#include <cmath>

#include "common/base/status.h"
#include "common/service/log.h"
#include "common/spec/resolve.h"
#include "common/spec/trained_layout.h"
#include "services/orchestrator/loop/eval_loop.h"
#include "services/orchestrator/rl/rl_loop.h"
#include "services/orchestrator/runs/result.h"
#include "services/orchestrator/sft/sft_loop.h"

namespace hone {
namespace {

// How often leases and deadlines are looked at when nothing happens.
constexpr absl::Duration kTick = absl::Seconds(1);
// It covers the step that the trainer may be in.
constexpr double kExportSeconds = 900;
constexpr int64_t kDivergedSteps = 5;

v1::RunError Blame(const Worker& worker, std::string_view what) {
  v1::RunError error;
  error.set_message(absl::StrCat(worker.Describe(), " ", what));
  error.set_worker(worker.name);
  return error;
}

std::string NotSaved(int64_t step, const absl::Status& why) {
  return absl::StrCat("the checkpoint of step ", step,
                      " was not saved, and the earlier ones are kept: ", why.message());
}

}  // namespace

v1::RunError ToRunError(const absl::Status& status) {
  v1::RunError error;
  error.set_message(status.message());
  error.set_bad_input(IsBadInput(status));
  return error;
}

RunDriver::RunDriver(const RunParts& parts, DriverOptions options)
    : spec_(parts.spec),
      inputs_(parts.inputs),
      start_(parts.start),
      restores_(!start_.checkpoint.empty() || !StartsAsBase(spec_)),
      options_(options),
      inbox_(parts.inbox),
      pool_(parts.pool),
      recorder_(parts.recorder),
      status_(parts.status),
      checkpointer_(spec_, inputs_, recorder_.scores(), start_.position.step),
      sampler_(spec_, inputs_,
               {std::bind_front(&WorkerPool::Send, &pool_),
                [&inbox = inbox_](Callback callback) { inbox.Push(std::move(callback)); },
                parts.code.judge(), parts.code.environments()},
               recorder_) {
  LoopContext context = {spec_,
                         inputs_,
                         recorder_,
                         sampler_,
                         std::bind_front(&WorkerPool::Send, &pool_),
                         [this] { SaveIfDue(/*is_last=*/false); },
                         {start_.position, recorder_.scores().contains(start_.position.step),
                          restores_, start_.rebatched}};
  if (options.evaluate) {
    loop_ = std::make_unique<EvalLoop>(std::move(context));
  } else if (TrainsOnSamples(spec_)) {
    loop_ = std::make_unique<RlLoop>(std::move(context));
  } else {
    loop_ = std::make_unique<SftLoop>(std::move(context));
  }
}

v1::Run RunDriver::Drive() {
  for (const std::string& warning : inputs_.warnings) recorder_.Warn(warning);
  if (const absl::Status started = loop_->Start(); !started.ok()) Fail(ToRunError(started));
  while (!outcome_ || exporting_ || checkpointer_.busy()) {
    auto item = inbox_.Pop(kTick);
    if (item && std::holds_alternative<CancelRequest>(*item)) {
      Stop(v1::RUN_STATE_CANCELLED);
    } else if (item && std::holds_alternative<Callback>(*item)) {
      // What the user's code says of abandoned work cannot change how the run ended.
      const absl::Status called = std::get<Callback>(*item)();
      if (!called.ok() && !outcome_) Fail(ToRunError(called));
    } else if (item) {
      WorkerNews& news = std::get<WorkerNews>(*item);
      const absl::Status handled = Handle(news.worker, std::move(news.event));
      if (!handled.ok()) Fail(ToRunError(handled));
    }
    if (loop_->done()) Stop(v1::RUN_STATE_SUCCEEDED);
    CheckDeadlines();
  }
  return recorder_.End(error_ ? v1::RUN_STATE_FAILED : *outcome_, error_);
}

absl::Status RunDriver::Handle(const Worker& worker, v1::WorkerEvent event) {
  const bool from_trainer = trainer_ && trainer_->lease == worker.lease;
  if (event.has_run_loaded()) return OnLoaded(worker, event.run_loaded());
  if (event.has_failure()) {
    OnLost(worker, event.failure());
  } else if (event.has_group_finished()) {
    return sampler_.OnGroupFinished(worker.lease, std::move(*event.mutable_group_finished()));
  } else if (event.has_turn_finished()) {
    return sampler_.OnTurnFinished(worker.lease, event.turn_finished());
  } else if (event.has_weights_updated()) {
    sampler_.OnWeightsUpdated(worker.lease, event.weights_updated());
  } else if (event.has_training_restored() && worker.role == v1::WORKER_ROLE_TRAINER && !trainer_) {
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
  if (outcome_) return absl::OkStatus();
  const bool is_trainer = worker.role == v1::WORKER_ROLE_TRAINER;
  status_.Update([&](v1::Run& run) {
    if (!is_trainer || !TrainsOnSamples(spec_)) run.set_state(v1::RUN_STATE_RUNNING);
    if (is_trainer || options_.evaluate) run.set_device(loaded.device());
    if (is_trainer && loaded.has_peak_flops()) run.set_peak_flops(loaded.peak_flops());
  });
  if (!is_trainer) {
    sampler_.AddServer(worker.lease);
    return absl::OkStatus();
  }
  if (!restores_) return OnTrainerReady(worker, {});
  v1::WorkerCommand command;
  command.mutable_restore_training()->set_step(start_.position.step);
  if (!start_.checkpoint.empty())
    command.mutable_restore_training()->set_shared_folder(start_.checkpoint.string());
  pool_.Send(worker.lease, std::move(command));
  return absl::OkStatus();
}

absl::Status RunDriver::OnTrainerReady(const Worker& worker, const v1::PublishedWeights& weights) {
  if (outcome_) return absl::OkStatus();
  trainer_ = worker;
  return loop_->SetTrainer(worker.lease, weights);
}

absl::Status RunDriver::OnTrained(const v1::BatchTrained& trained) {
  const int64_t step = trained.weights().version().step();
  failed_steps_in_a_row_ =
      std::isfinite(trained.metrics().grad_norm()) ? 0 : failed_steps_in_a_row_ + 1;
  if (failed_steps_in_a_row_ == 1) {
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
  absl::StatusOr<v1::SaveCheckpoint> save = checkpointer_.Begin(step, position);
  if (!save.ok()) return recorder_.Warn(NotSaved(step, save.status()));
  v1::WorkerCommand command;
  *command.mutable_save_checkpoint() = *std::move(save);
  pool_.Send(trainer_->lease, std::move(command));
}

void RunDriver::OnSaved(const v1::CheckpointSaved& saved) {
  const int64_t step = saved.version().step();
  recorder_.SyncTrace().IgnoreError();  // the weights matter more
  const absl::Status committed = checkpointer_.Commit(saved, loop_->position());
  if (!committed.ok()) return recorder_.Warn(NotSaved(step, committed));
  LogInfo("saved the checkpoint of step ", step);
  status_.Update([&](v1::Run& run) { run.set_checkpoint_step(step); });
}

void RunDriver::OnLost(const Worker& worker, const v1::WorkerFailure& failure) {
  v1::RunError error = Blame(worker, absl::StrCat("was lost: ", failure.message()));
  if (failure.bad_input()) {
    error.set_message(failure.message());
    error.set_bad_input(true);
  }
  if (worker.role == v1::WORKER_ROLE_TRAINER) {
    // Its weights and optimizer state went with it.
    trainer_.reset();
    exporting_ = false;
    checkpointer_.Abandon();
    return Fail(error);
  }
  sampler_.RemoveServer(worker.lease);
  if (outcome_) return;
  if (failure.bad_input()) return Fail(error);
  last_rollout_loss_ = error;
  since_rollout_loss_.Lap();
  if (pool_.Has(v1::WORKER_ROLE_ROLLOUT) || options_.rejoin_seconds > 0) {
    recorder_.Warn(absl::StrCat(error.message(), "; its groups go to another server"));
  }
}

bool RunDriver::Needs(v1::WorkerRole role) const {
  return role == v1::WORKER_ROLE_ROLLOUT ? Samples(spec_) : !options_.evaluate;
}

void RunDriver::CheckDeadlines() {
  if (outcome_ && (exporting_ || checkpointer_.busy()) && since_stop_.seconds() > kExportSeconds) {
    exporting_ = false;
    checkpointer_.Abandon();
    Fail(Blame(*trainer_, absl::StrCat("did not export the weights in ", kExportSeconds, " s")));
  }
  if (!outcome_ && last_rollout_loss_ && !pool_.Has(v1::WORKER_ROLE_ROLLOUT) &&
      since_rollout_loss_.seconds() >= options_.rejoin_seconds) {
    Fail(*last_rollout_loss_);
  }
  for (const v1::WorkerRole role : {v1::WORKER_ROLE_TRAINER, v1::WORKER_ROLE_ROLLOUT}) {
    if (!Needs(role)) continue;
    if (outcome_ || pool_.HasEverHad(role) || since_start_.seconds() < options_.join_seconds) {
      continue;
    }
    Fail(ToRunError(absl::DeadlineExceededError(
        absl::StrCat("no ", role == v1::WORKER_ROLE_TRAINER ? "trainer" : "rollout server",
                     " registered within ", options_.join_seconds, " s"))));
  }
  pool_.ExpireLeases();
}

void RunDriver::Fail(v1::RunError error) {
  if (!error_) error_ = std::move(error);
  Stop(v1::RUN_STATE_FAILED);
}

void RunDriver::Stop(v1::RunState state) {
  if (outcome_) return;
  outcome_ = state;
  since_stop_.Lap();
  loop_->Stop();
  sampler_.Stop();
  if (state == v1::RUN_STATE_CANCELLED) {
    LogInfo("cancelling the run");
    status_.Update([](v1::Run& run) { run.set_state(v1::RUN_STATE_CANCELLING); });
  }
  if (!trainer_ || loop_->sent_step() == 0 || failed_steps_in_a_row_ >= kDivergedSteps) return;
  SaveIfDue(/*is_last=*/true);
  absl::StatusOr<v1::ExportResult> request =
      options_.discard_result ? v1::ExportResult() : BeginResult(spec_);
  if (!request.ok()) return Fail(ToRunError(request.status()));
  v1::WorkerCommand command;
  *command.mutable_export_result() = *std::move(request);
  pool_.Send(trainer_->lease, std::move(command));
  exporting_ = true;
}

absl::Status RunDriver::OnExported(const v1::ResultExported& exported) {
  exporting_ = false;
  if (options_.discard_result) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const std::filesystem::path result,
                        CommitResult(spec_, inputs_.tokenizer.get()));
  LogInfo("the weights of step ", exported.version().step(), " are in ", result.string());
  status_.Update([&](v1::Run& run) { run.set_result_path(result.string()); });
  return absl::OkStatus();
}

}  // namespace hone
