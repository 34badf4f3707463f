#include "services/orchestrator/runs/run_driver.h"

#include "common/base/files.h"
#include "common/base/status.h"
#include "common/service/log.h"

namespace hone {
namespace {

// How often leases and deadlines are looked at when nothing happens.
constexpr absl::Duration kTick = absl::Seconds(1);
// It covers the step that the trainer may be in.
constexpr double kExportSeconds = 900;

v1::RunError Blame(const Worker& worker, std::string_view what) {
  v1::RunError error;
  error.set_message(absl::StrCat(worker.Describe(), " ", what));
  error.set_worker(worker.name);
  return error;
}

}  // namespace

v1::RunError ToRunError(const absl::Status& status) {
  v1::RunError error;
  error.set_message(status.message());
  error.set_bad_input(IsBadInput(status));
  return error;
}

RunDriver::RunDriver(const v1::RunSpec& spec, const RunInputs& inputs, Patience patience,
                     WorkerPool& pool, Recorder& recorder, RunStatus& status)
    : spec_(spec),
      inputs_(inputs),
      patience_(patience),
      folder_(spec.output_dir()),
      pool_(pool),
      recorder_(recorder),
      status_(status),
      loop_(spec, inputs, std::bind_front(&WorkerPool::Send, &pool), recorder) {}

v1::Run RunDriver::Drive(RunInbox& inbox) {
  if (const absl::Status started = loop_.Start(); !started.ok()) Fail(ToRunError(started));
  while (!outcome_ || exporting_) {
    auto item = inbox.Pop(kTick);
    if (item && std::holds_alternative<CancelRequest>(*item)) {
      Stop(v1::RUN_STATE_CANCELLED);
    } else if (item) {
      WorkerNews& news = std::get<WorkerNews>(*item);
      const absl::Status handled = Handle(news.worker, std::move(news.event));
      if (!handled.ok()) Fail(ToRunError(handled));
    }
    if (loop_.done()) Stop(v1::RUN_STATE_SUCCEEDED);
    CheckDeadlines();
  }
  return recorder_.End(error_ ? v1::RUN_STATE_FAILED : *outcome_, error_);
}

absl::Status RunDriver::Handle(const Worker& worker, v1::WorkerEvent event) {
  const bool from_trainer = trainer_ && trainer_->lease == worker.lease;
  if (event.has_run_loaded()) {
    OnLoaded(worker, event.run_loaded());
  } else if (event.has_failure()) {
    OnLost(worker, event.failure());
  } else if (event.has_group_finished()) {
    return loop_.OnGroupFinished(worker.lease, std::move(*event.mutable_group_finished()));
  } else if (event.has_weights_updated()) {
    loop_.OnWeightsUpdated(worker.lease, event.weights_updated());
  } else if (event.has_batch_trained() && from_trainer) {
    return loop_.OnBatchTrained(event.batch_trained());
  } else if (event.has_result_exported() && from_trainer && exporting_) {
    return OnExported(event.result_exported());
  } else {
    LogWarning("ignoring an unexpected event from ", worker.Describe());
  }
  return absl::OkStatus();
}

void RunDriver::OnLoaded(const Worker& worker, const v1::RunLoaded& loaded) {
  LogInfo(worker.Describe(), " has loaded the model: ", loaded.device());
  if (outcome_) return;
  if (worker.role == v1::WORKER_ROLE_ROLLOUT) {
    loop_.AddServer(worker.lease);
    status_.Update([](v1::Run& run) { run.set_state(v1::RUN_STATE_RUNNING); });
    return;
  }
  trainer_ = worker;
  loop_.SetTrainer(worker.lease);
  status_.Update([&](v1::Run& run) {
    run.set_device(loaded.device());
    if (loaded.has_peak_flops()) run.set_peak_flops(loaded.peak_flops());
  });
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
    exporting_.reset();
    return Fail(error);
  }
  loop_.RemoveServer(worker.lease);
  if (outcome_) return;
  if (failure.bad_input()) return Fail(error);
  last_rollout_loss_ = error;
  since_rollout_loss_.Lap();
  if (pool_.Has(v1::WORKER_ROLE_ROLLOUT) || patience_.rejoin_seconds > 0) {
    recorder_.Warn(absl::StrCat(error.message(), "; its groups go to another server"));
  }
}

void RunDriver::CheckDeadlines() {
  if (exporting_ && exporting_->seconds() > kExportSeconds) {
    exporting_.reset();
    Fail(Blame(*trainer_, absl::StrCat("did not export the weights in ", kExportSeconds, " s")));
  }
  if (!outcome_ && last_rollout_loss_ && !pool_.Has(v1::WORKER_ROLE_ROLLOUT) &&
      since_rollout_loss_.seconds() >= patience_.rejoin_seconds) {
    Fail(*last_rollout_loss_);
  }
  for (const v1::WorkerRole role : {v1::WORKER_ROLE_TRAINER, v1::WORKER_ROLE_ROLLOUT}) {
    if (outcome_ || pool_.HasEverHad(role) || since_start_.seconds() < patience_.join_seconds) {
      continue;
    }
    Fail(ToRunError(absl::DeadlineExceededError(
        absl::StrCat("no ", role == v1::WORKER_ROLE_TRAINER ? "trainer" : "rollout server",
                     " registered within ", patience_.join_seconds, " s"))));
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
  loop_.Stop();
  if (state == v1::RUN_STATE_CANCELLED) {
    LogInfo("cancelling the run");
    status_.Update([](v1::Run& run) { run.set_state(v1::RUN_STATE_CANCELLING); });
  }
  if (!trainer_ || loop_.version() == 0) return;
  if (const absl::Status made = MakeFolders(folder_.staging()); !made.ok()) {
    return Fail(ToRunError(made));
  }
  v1::WorkerCommand command;
  command.mutable_export_result()->set_shared_folder(folder_.staging().string());
  pool_.Send(trainer_->lease, std::move(command));
  exporting_.emplace();
}

absl::Status RunDriver::OnExported(const v1::ResultExported& exported) {
  exporting_.reset();
  const std::filesystem::path result = folder_.result(spec_);
  HONE_RETURN_IF_ERROR(inputs_.tokenizer->Save(folder_.staging()));
  HONE_RETURN_IF_ERROR(RenameDurably(folder_.staging(), result));
  LogInfo("the weights of step ", exported.version().step(), " are in ", result.string());
  status_.Update([&](v1::Run& run) { run.set_result_path(result.string()); });
  return absl::OkStatus();
}

}  // namespace hone
