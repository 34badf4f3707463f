// How the driver ends an attempt, and what it makes of a worker that goes.
#include "common/base/status.h"
#include "common/service/log.h"
#include "services/orchestrator/runs/result.h"
#include "services/orchestrator/runs/run_driver.h"

namespace hone {
namespace {

using Cause = AttemptEnd::Cause;

// It covers the step that the trainer may be in.
constexpr double kExportSeconds = 900;
// With nothing sampled in between, that many count as a crash of the step.
constexpr int64_t kServersToLose = 3;

}  // namespace

void RunDriver::OnLost(const WorkerNews& news) {
  const v1::WorkerFailure& failure = news.event.failure();
  v1::RunError error = Blame(
      news.worker, absl::StrCat(failure.run_only() ? "failed: " : "was lost: ", failure.message()));
  if (failure.bad_input()) {
    error.set_message(failure.message());
    error.set_bad_input(true);
  }
  if (!news.worker.trains()) return OnServerLost(news, error);
  roster_.Remove(news.worker, error);
  roster_changed_ = true;
  if (failure.has_micro_batch_tokens())
    recorder_.OutOfMemory(loop_->version() + 1, failure.micro_batch_tokens());
  if (failure.bad_input() || (failure.run_only() && !failure.transient()) ||
      IsDiskFull(failure.message())) {
    return Abort(AttemptEnd::Failure(error));
  }
  AttemptEnd end = {.cause = Cause::kWorkerLost, .error = error, .shared = news.shared};
  if (news.suspected) end.crashed_step = trainer_ ? loop_->version() + 1 : 0;
  Abort(std::move(end));
}

void RunDriver::OnServerLost(const WorkerNews& news, const v1::RunError& error) {
  const v1::WorkerFailure& failure = news.event.failure();
  const bool had_work =
      sampler_.schedule().running_count() + sampler_.schedule().waiting_count() > 0;
  RemoveServer(news.worker, error);
  if (end_) return;
  if (failure.bad_input()) return Fail(error);
  if (roster_.LacksServer() && failure.run_only() && !failure.transient()) return Fail(error);
  server_failed_ |= failure.run_only();
  const bool servers_return = options_.rejoin_seconds > 0 || options_.submitted;
  if (std::exchange(sampled_at_loss_, sampler_.sampled_count()) != sampler_.sampled_count())
    servers_lost_ = 0;
  servers_lost_ += news.suspected && had_work ? 1 : 0;
  if (servers_return &&
      (servers_lost_ >= kServersToLose || (server_failed_ && roster_.LacksServer()))) {
    return HandOver({.error = error, .crashed_step = loop_->version() + 1, .shared = news.shared});
  }
  if (!roster_.LacksServer() || servers_return) {
    recorder_.Warn(absl::StrCat(error.message(), "; its groups go to another server"));
  }
}

void RunDriver::RemoveServer(const Worker& worker, v1::RunError why) {
  sampler_.RemoveServer(worker.lease);
  roster_.Remove(worker, std::move(why));
  roster_changed_ = true;
}

void RunDriver::ReleaseDrainedServers() {
  for (const int64_t lease : std::set(roster_.draining())) {
    if (sampler_.schedule().IsBusy(lease)) continue;
    const Worker server = roster_.at(lease);
    crew_.Release(lease);
    const v1::RunError why = Blame(server, "was told to stop");
    RemoveServer(server, why);
    if (server_failed_ && roster_.LacksServer()) HandOver({.error = why});
  }
}

// The result of a cancelled run holds every step of its trace, so a replay comes first.
void RunDriver::ObeyWishes() {
  if (wishes_.cancel && !IsEnding()) {
    if (!since_cancel_) {
      LogInfo("cancelling the run");
      since_cancel_.emplace();
      crew_.NeedNoServers();
    }
    const bool behind = trainer_ ? loop_->sent_step() < start_.recorded_step
                                 : start_.recovers && start_.recorded_step > 0;
    if (!behind) return Finish(v1::RUN_STATE_CANCELLED);
    if (roster_.LacksTrainer() && since_cancel_->seconds() >= options_.rejoin_seconds) {
      recorder_.Warn(absl::StrCat("no trainer was free within ", options_.rejoin_seconds,
                                  " s, so the run ends with its checkpoints but no result"));
      return Finish(v1::RUN_STATE_CANCELLED);
    }
  }
  if (wishes_.suspend) HandOver({});
}

void RunDriver::CheckDeadlines() {
  if (end_ && (exporting_ || checkpointer_.busy()) && since_halt_.seconds() > kExportSeconds) {
    AttemptEnd end = AttemptEnd::Failure(
        Blame(*trainer_, absl::StrCat("did not save the weights in ", kExportSeconds, " s")));
    if (!IsEnding()) end.cause = Cause::kWorkerLost;
    return Abort(std::move(end));
  }
  if (end_) return;
  if (const absl::Status relayed = sampler_.relay().Check(); !relayed.ok()) {
    return Fail(ToRunError(relayed));
  }
  if (since_cancel_) return;
  if (auto overdue = roster_.Overdue([this] { return crew_.AwaitedTrainer(); }))
    Fail(*std::move(overdue));
}

void RunDriver::Halt(AttemptEnd end) {
  if (!end_) {
    since_halt_.Lap();
    loop_->Stop();
    sampler_.Stop();
  }
  // The first failure is the one to report.
  if (!IsEnding() || !end_->error) end_ = std::move(end);
}

void RunDriver::Finish(v1::RunState state) {
  Halt({.state = state});
  const int64_t step = loop_->sent_step();
  if (!trainer_ || step == 0 || step < start_.recorded_step ||
      failed_steps_in_a_row_ >= kDivergedSteps) {
    return;
  }
  SaveIfDue(/*is_last=*/true);
  absl::StatusOr<v1::ExportResult> request =
      options_.discard_result ? v1::ExportResult() : BeginResult(spec_, trainer_->lease);
  if (!request.ok()) return Fail(ToRunError(request.status()));
  v1::WorkerCommand command;
  *command.mutable_export_result() = *std::move(request);
  crew_.Send(trainer_->lease, std::move(command));
  exporting_ = true;
}

void RunDriver::Fail(v1::RunError error) {
  AttemptEnd failure = AttemptEnd::Failure(std::move(error));
  if (failure.cause == Cause::kDiskFull) return Abort(std::move(failure));
  const bool was_ending = IsEnding();
  Halt(std::move(failure));
  if (!was_ending) Finish(v1::RUN_STATE_FAILED);
}

void RunDriver::HandOver(AttemptEnd end) {
  if (end_) return;
  end.cause = Cause::kHandedOver;
  Halt(std::move(end));
  if (failed_steps_in_a_row_ == 0) SaveIfDue(/*is_last=*/true);
}

void RunDriver::Abort(AttemptEnd end) {
  trainer_.reset();
  exporting_ = false;
  checkpointer_.Abandon();
  Halt(std::move(end));
}

absl::Status RunDriver::OnExported(const v1::ResultExported& exported) {
  exporting_ = false;
  if (options_.discard_result) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const std::filesystem::path result,
                        CommitResult(spec_, trainer_->lease, inputs_.tokenizer.get()));
  recorder_.ResultSaved(inputs_, exported.hash());
  LogInfo("the weights of step ", exported.version().step(), " are in ", result.string());
  status_.Update([&](v1::Run& run) { run.set_result_path(result.string()); });
  return absl::OkStatus();
}

}  // namespace hone
