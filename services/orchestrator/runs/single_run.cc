#include "services/orchestrator/runs/single_run.h"

#include "common/base/files.h"
#include "common/base/status.h"
#include "common/service/log.h"
#include "common/spec/print.h"
#include "google/protobuf/util/time_util.h"

namespace hone {
namespace {

constexpr int64_t kNumber = 1;

}  // namespace

SingleRun::SingleRun(v1::RunSpec spec, StartMode mode, const std::filesystem::path& state_dir)
    : spec_(std::move(spec)),
      mode_(mode),
      state_dir_(state_dir.empty() ? RunFolder(spec_.output_dir()).state() : state_dir),
      status_(std::make_shared<RunStatus>(NewRun(spec_.name(), v1::RUN_STATE_STARTING))) {}

absl::Status SingleRun::Claim() {
  const RunFolder folder(spec_.output_dir());
  HONE_RETURN_IF_ERROR(folder.CheckIsOurs());
  const bool fresh = mode_ == StartMode::kFresh;
  const bool has_checkpoints = !ListCheckpoints(CheckpointsOf(spec_)).empty();
  if (std::error_code error;
      fresh && (has_checkpoints || std::filesystem::exists(folder.trace(), error))) {
    return BadInput((has_checkpoints ? CheckpointsOf(spec_) : folder.root()).string(),
                    " already holds a run; pass --resume, or choose another output_dir");
  }
  HONE_RETURN_IF_ERROR(folder.Create(ReadFile(folder.spec()).value_or(SpecToYaml(spec_))));
  HONE_ASSIGN_OR_RETURN(journal_, Journal::Open(state_dir_));
  HONE_ASSIGN_OR_RETURN(const bool known, journal_->Has(spec_.name()));
  if (!known || !fresh) return absl::OkStatus();
  return BadInput(journal_->database().file().string(), " already holds the run '", spec_.name(),
                  "'; pass --resume, or choose another name or --state-dir");
}

absl::Status SingleRun::Run(const RunOptions& options, WorkerPool& pool, Metrics& metrics) {
  HONE_RETURN_IF_ERROR(Claim());
  HONE_ASSIGN_OR_RETURN(const std::optional<JournalledRun> earlier,
                        RunJournal(journal_->database(), spec_.name()).Read());
  const bool recovers = mode_ == StartMode::kRecover && earlier;
  if (recovers && !IsSameRun(*earlier, spec_)) {
    return BadInput("the spec has changed since the run began, so --recover cannot go on with it; ",
                    "pass --resume to take the changes");
  }
  if (recovers && earlier->ended) {
    LogInfo("the run had already ", StateWord(earlier->ended->state()));
    status_->Update([&](v1::Run& run) { run = *earlier->ended; });
    return absl::OkStatus();
  }
  pool.Open(std::bind_front(&Journal::ReserveEpochs, journal_.get()));
  const JobContext context = {journal_->database(), pool, metrics, options};
  RunJob job(spec_, kNumber, mode_, *status_, context);
  std::unique_lock lock(mutex_);
  job_ = &job;
  if (cancelled_ || (recovers && earlier->cancelled)) job.Cancel().IgnoreError();
  if (suspended_) job.Suspend();
  lock.unlock();
  job.Execute().IgnoreError();  // the run's own error tells of it
  // Before the job lets go of them, so that the workers exit with nothing to unload.
  pool.Close(status_->Get().has_end_time()
                 ? absl::OkStatus()
                 : absl::UnavailableError("the orchestrator has stopped"));
  lock.lock();
  job_ = nullptr;
  lock.unlock();
  return absl::OkStatus();
}

v1::Run SingleRun::Execute(const RunOptions& options, WorkerPool& pool, Metrics& metrics) {
  if (const absl::Status status = Run(options, pool, metrics); !status.ok()) {
    LogError(status.message());
    status_->Update([&](v1::Run& run) {
      run.set_state(v1::RUN_STATE_FAILED);
      *run.mutable_error() = ToRunError(status);
      *run.mutable_end_time() = google::protobuf::util::TimeUtil::GetCurrentTime();
    });
  }
  pool.Close(absl::OkStatus());
  return status_->Get();
}

void SingleRun::RequestCancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  if (job_ != nullptr) job_->Cancel().IgnoreError();  // it stops all the same
}

void SingleRun::Suspend() {
  const std::lock_guard lock(mutex_);
  suspended_ = true;
  if (job_ != nullptr) job_->Suspend();
}

absl::StatusOr<BookedRun> SingleRun::Submit(v1::RunSpec /*spec*/, const std::string& /*run_id*/,
                                            const std::string& /*request_id*/) {
  return absl::FailedPreconditionError("an orchestrator that was given --spec takes no other run");
}

absl::StatusOr<BookedRun> SingleRun::Find(const std::string& run_id) {
  if (run_id == spec_.name()) return BookedRun{kNumber, status_, spec_.output_dir()};
  return absl::NotFoundError(
      absl::StrCat("no such run; this orchestrator has runs/", spec_.name()));
}

absl::StatusOr<BookedRun> SingleRun::FindRequest(const std::string& /*request_id*/) {
  return absl::NotFoundError("no such request");
}

absl::StatusOr<std::vector<BookedRun>> SingleRun::List(int64_t before, int64_t count) {
  if (before <= kNumber || count < 1) return std::vector<BookedRun>();
  return std::vector{*Find(spec_.name())};
}

absl::StatusOr<BookedRun> SingleRun::Cancel(const std::string& run_id) {
  absl::StatusOr<BookedRun> run = Find(run_id);
  if (run.ok()) RequestCancel();
  return run;
}

}  // namespace hone
