#include "services/orchestrator/runs/run_job.h"

#include <algorithm>
#include <cmath>

#include "common/base/status.h"
#include "common/service/log.h"
#include "common/spec/disk_plan.h"
#include "common/spec/resolve.h"
#include "common/spec/sharing.h"
#include "services/orchestrator/data/image_reader.h"
#include "services/orchestrator/data/run_shape.h"

namespace hone {
namespace {

using Cause = AttemptEnd::Cause;

// Workers lost with no new step in between: on one step, and on any.
constexpr int64_t kCrashesOnAStep = 5;
constexpr int64_t kCrashesInAll = 25;
// A tenant is blamed only for those that it had to itself, as it does for the last few.
constexpr int64_t kCrashesAlone = 3;
constexpr double kLongestDiskPause = 30;

// With no trainer to publish an adapter, the servers read it themselves.
v1::LoadRun WhatToLoad(const v1::RunSpec& spec, bool evaluate) {
  v1::LoadRun load;
  *load.mutable_spec() = spec;
  if (!evaluate) return load;
  // Even an empty path tells a server that no trainer needs memory.
  load.set_adapter_path(spec.model().lora().adapter_path());
  load.mutable_spec()->mutable_model()->clear_lora();
  return load;
}

AttemptEnd GiveUp(v1::RunError error, std::string_view why = "") {
  absl::StrAppend(error.mutable_message(), why);
  return {.error = std::move(error)};
}

}  // namespace

RunJob::RunJob(v1::RunSpec spec, int64_t number, StartMode mode, RunStatus& status,
               const JobContext& context)
    : spec_(std::move(spec)),
      number_(number),
      context_(context),
      options_(context.options),
      mode_(mode),
      status_(status),
      journal_(context.database, spec_.name()),
      recorder_(spec_, status, journal_, context.metrics) {}

absl::Status RunJob::Cancel() {
  wishes_.cancel = true;
  inbox_.Push({});
  return journal_.NoteCancel();
}

void RunJob::Suspend() {
  wishes_.suspend = true;
  inbox_.Push({});
}

absl::Status RunJob::Execute() {
  prometheus::Counter& recoveries = recorder_.metrics().Counter(
      "hone_run_recoveries_total", "Times that the run went back to a checkpoint.");
  // The operator's own run has been checked, so its workers load while the data is read.
  if (!options_.submitted) Enlist();
  while (true) {
    const absl::StatusOr<AttemptEnd> attempted = Attempt();
    AttemptEnd end =
        Review(attempted.ok() ? *attempted : AttemptEnd::Failure(ToRunError(attempted.status())));
    if (end.cause == Cause::kFinal) {
      v1::Run run = recorder_.Ended(end.state, end.error);
      // A run that never began must leave the folder's earlier one alone.
      const bool stores = recorder_.has_begun() || options_.submitted;
      const absl::Status stored = stores ? recorder_.Store(run) : absl::OkStatus();
      if (!stored.ok() && !run.has_error()) {
        end = Review(AttemptEnd::Failure(ToRunError(stored)));
        run = recorder_.Ended(end.state, end.error);
      }
      if (end.cause == Cause::kFinal) {
        recorder_.Publish(run);
        return stored;
      }
    }
    crew_.reset();
    loss_ = end.cause == Cause::kDiskFull ? std::nullopt : end.error;
    if (end.cause == Cause::kDiskFull) WaitForDisk(*end.error);
    if (wishes_.suspend) return absl::OkStatus();
    if (loss_) recorder_.Warn(loss_->message() + "; the run goes back to its last checkpoint");
    recoveries.Increment();
  }
}

void RunJob::Enlist() {
  const int64_t attempt = ++attempt_;
  v1::LoadRun load = WhatToLoad(spec_, options_.evaluate);
  if (inputs_) load.set_known_tokens(KnownTokens(spec_, *inputs_));
  crew_ = context_.pool.Enlist(
      {.key = {spec_.name(), attempt},
       .number = number_,
       .load = std::move(load),
       .needs = {.key = std::exchange(isolated_, false) ? std::nullopt : SharingKey(spec_),
                 .trainer = !options_.evaluate,
                 .servers = Samples(spec_),
                 .in_memory = WantsWeightsInMemory(spec_),
                 .all_at_once = options_.submitted},
       .on_news = [this, attempt](WorkerNews news) { inbox_.Push({attempt, std::move(news)}); }});
}

absl::Status RunJob::OpenInputs() {
  if (context_.admit) HONE_RETURN_IF_ERROR(context_.admit(spec_));
  HONE_ASSIGN_OR_RETURN(
      inputs_, OpenRunInputs(spec_, options_.evaluate ? Purpose::kEvaluate : Purpose::kTrain,
                             options_.submitted));
  // A run that is under way waits for room instead.
  if (std::error_code error;
      options_.submitted && !exists(RunFolder(spec_.output_dir()).trace(), error)) {
    HONE_ASSIGN_OR_RETURN(const RunShape run, ShapeOf(spec_, *inputs_));
    HONE_ASSIGN_OR_RETURN(const std::string warning,
                          CheckDisk(PlanDisk(run), spec_.output_dir(), ""));
    if (!warning.empty()) inputs_->warnings.push_back(warning);
  }
  HONE_ASSIGN_OR_RETURN(code_, UserCode::Start(spec_, [this](const std::string& message) {
                          recorder_.Warn(message);
                        }));
  inputs_->fingerprints.insert(code_->fingerprints().begin(), code_->fingerprints().end());
  for (const std::string& warning : inputs_->warnings) recorder_.Warn(warning);
  return absl::OkStatus();
}

absl::StatusOr<AttemptEnd> RunJob::Attempt() try {
  if (wishes_.cancel && options_.submitted && !recorder_.has_begun() &&
      !std::filesystem::exists(RunFolder(spec_.output_dir()).trace())) {
    return AttemptEnd{.state = v1::RUN_STATE_CANCELLED};
  }
  if (wishes_.suspend) return AttemptEnd{.cause = Cause::kHandedOver};
  if (code_ == nullptr) HONE_RETURN_IF_ERROR(OpenInputs());
  HONE_ASSIGN_OR_RETURN(const StartPoint start, recorder_.Begin(inputs_->fingerprints, mode_));
  mode_ = StartMode::kRecover;
  if (inputs_->prompts.images) inputs_->prompts.images->StartStoring();
  // A wish from before the run's row was there, or that Begin took for an earlier run's.
  if (wishes_.cancel) HONE_RETURN_IF_ERROR(journal_.NoteCancel());
  if (crew_ == nullptr) Enlist();
  return RunDriver({spec_, options_, *inputs_, start, wishes_, inbox_, *crew_, *code_, recorder_,
                    status_},
                   attempt_, loss_)
      .Drive();
} catch (const std::exception& error) {
  return absl::InternalError(error.what());
}

// Makes a setback final once there have been too many.
AttemptEnd RunJob::Review(AttemptEnd end) {
  if (end.cause == Cause::kFinal || !end.error) return end;
  if (end.cause == Cause::kDiskFull) {
    return MayWaitForDisk() ? end : GiveUp(*end.error, "; the disk is full");
  }
  if (!options_.submitted && options_.rejoin_seconds == 0) return GiveUp(*end.error);
  if (!end.crashed_step) return end;
  const int64_t step = *end.crashed_step;
  const Crashes crashes = journal_.NoteCrash(step).value_or(Crashes());
  isolated_ = crashes.on_this_step >= kCrashesOnAStep - kCrashesAlone ||
              crashes.in_all >= kCrashesInAll - kCrashesAlone;
  if (end.shared) return end;
  if (crashes.on_this_step >= kCrashesOnAStep) {
    return GiveUp(*end.error,
                  absl::StrCat("; that makes ", crashes.on_this_step, " workers lost ",
                               step == 0 ? "in loading this run" : absl::StrCat("on step ", step)));
  }
  if (crashes.in_all < kCrashesInAll) return end;
  return GiveUp(*end.error,
                absl::StrCat("; that makes ", crashes.in_all, " workers lost with no new step"));
}

bool RunJob::MayWaitForDisk() {
  const int64_t step = status_.Get().last_step().step();
  if (!disk_wait_ || disk_wait_->step != step) disk_wait_ = {step};
  if (wishes_.cancel && disk_wait_->tries > 0) return false;
  return disk_wait_->time.seconds() < options_.full_disk_seconds;
}

void RunJob::WaitForDisk(const v1::RunError& error) {
  if (disk_wait_->tries == 0) {
    recorder_.Warn(absl::StrCat(error.message(), "; the disk is full, so the run waits up to ",
                                options_.full_disk_seconds,
                                " s for room. Its checkpoints are whole"));
  }
  status_.Update([&](v1::Run& run) {
    run.set_waiting_for("room on the disk");
    if (options_.submitted) run.clear_workers();
  });
  const double pause =
      std::min({std::ldexp(0.5, std::min<int>(disk_wait_->tries++, 16)), kLongestDiskPause,
                options_.full_disk_seconds - disk_wait_->time.seconds()});
  const bool cancelled = wishes_.cancel;
  for (const Stopwatch paused;
       paused.seconds() < pause && !wishes_.suspend && wishes_.cancel == cancelled;) {
    inbox_.Pop(absl::Seconds(pause - paused.seconds()));
  }
}

}  // namespace hone
