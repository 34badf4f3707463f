#include "services/orchestrator/runs/run_queue.h"

#include <algorithm>

#include "absl/memory/memory.h"
#include "common/base/status.h"
#include "common/service/log.h"
#include "common/spec/load.h"
#include "common/spec/print.h"
#include "common/spec/resolve.h"

namespace hone {
namespace {

constexpr int64_t kMostQueued = 1000;
constexpr const char* kTurn = "its turn";

}  // namespace

absl::StatusOr<std::unique_ptr<RunQueue>> RunQueue::Open(Journal& journal,
                                                         std::filesystem::path folder,
                                                         int64_t max_active, JobContext context) {
  auto queue =
      absl::WrapUnique(new RunQueue(journal, std::move(folder), max_active, std::move(context)));
  HONE_ASSIGN_OR_RETURN(std::vector<Submission> unfinished, journal.Unfinished());
  for (Submission& submission : unfinished) {
    const RunFolder run_folder(queue->folder_ / submission.id);
    RecallProgress(ReadTrace(run_folder.trace()).value_or(Trace()), submission.run);
    if (submission.cancelled) submission.run.set_state(v1::RUN_STATE_CANCELLING);
    queue->entries_[submission.number] = {
        submission.id, std::make_shared<RunStatus>(submission.run), submission.cancelled};
  }
  if (!unfinished.empty()) LogInfo("taking up ", unfinished.size(), " unfinished runs");
  return queue;
}

void RunQueue::Serve() {
  context_.metrics.Gauge("hone_runs_max", "The most runs that may be active.").Set(max_active_);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return Tend() == 0 && draining_; });
}

void RunQueue::Drain() {
  const std::lock_guard lock(mutex_);
  draining_ = true;
  for (const auto& [number, entry] : entries_) {
    if (entry.job != nullptr) entry.job->Suspend();
  }
  changed_.notify_one();
}

// Returns the runs that have a thread.
int64_t RunQueue::Tend() {
  int64_t active = 0;
  for (auto& [number, entry] : entries_) {
    if (entry.stored && entry.thread.joinable()) entry.thread.join();
    active += entry.thread.joinable() ? 1 : 0;
  }
  std::erase_if(entries_, [](const auto& each) {
    const Entry& entry = each.second;
    return entry.stored && entry.stored->ok() && entry.status->Get().has_end_time();
  });
  int64_t queued = 0;
  for (auto& [number, entry] : entries_) {
    if (entry.started) continue;
    // A cancelled run does not wait for its turn to end.
    if (draining_ || (active >= max_active_ && !entry.cancelled)) {
      ++queued;
      continue;
    }
    entry.started = true;
    entry.thread = std::thread(&RunQueue::Work, this, number, std::ref(entry));
    ++active;
  }
  context_.metrics.Gauge("hone_runs_active", "Runs that have had their turn, and not ended.")
      .Set(active);
  context_.metrics.Gauge("hone_runs_queued", "Runs that wait for their turn.").Set(queued);
  return active;
}

absl::StatusOr<v1::RunSpec> RunQueue::ReadSpec(const std::string& run_id) const {
  HONE_ASSIGN_OR_RETURN(const std::optional<JournalledRun> run,
                        RunJournal(journal_.database(), run_id).Read());
  v1::RunSpec spec;
  HONE_RETURN_IF_ERROR(
      ReadAsWritten(run.value_or(JournalledRun()).spec_yaml, "the stored spec", {}, spec));
  HONE_RETURN_IF_ERROR(Resolve(spec));
  return spec;
}

void RunQueue::Work(int64_t number, Entry& entry) {
  SetThreadLogPrefix(absl::StrCat("run ", entry.id, ": "));
  const absl::StatusOr<v1::RunSpec> read = ReadSpec(entry.id);
  // A spec that this build cannot read still needs a job, to fail it.
  JobContext context = context_;
  if (!read.ok()) context.admit = [&](const v1::RunSpec&) { return read.status(); };
  v1::RunSpec spec = read.value_or(v1::RunSpec());
  spec.set_name(entry.id);
  spec.set_output_dir((folder_ / entry.id).string());
  auto job = std::make_shared<RunJob>(spec, number, StartMode::kRecover, *entry.status, context);
  std::unique_lock lock(mutex_);
  entry.job = job;
  if (entry.cancelled) job->Cancel().IgnoreError();  // it is stored already
  if (draining_) job->Suspend();
  lock.unlock();

  const absl::Status stored = job->Execute();
  if (!stored.ok()) LogError("its end is not in the journal: ", stored.message());
  lock.lock();
  entry.job.reset();
  lock.unlock();
  job.reset();
  lock.lock();
  entry.stored = stored;
  changed_.notify_one();
}

BookedRun RunQueue::Booked(const Submission& submission) const {
  const auto live = entries_.find(submission.number);
  return {
      submission.number,
      live != entries_.end() ? live->second.status : std::make_shared<RunStatus>(submission.run),
      folder_ / submission.id};
}

absl::StatusOr<BookedRun> RunQueue::TheOne(
    const absl::StatusOr<std::vector<Submission>>& found) const {
  HONE_RETURN_IF_ERROR(found.status());
  if (found->empty()) return absl::NotFoundError("no such run");
  return Booked(found->front());
}

absl::StatusOr<bool> RunQueue::IsTaken(const std::string& run_id) const {
  if (std::error_code error; std::filesystem::exists(folder_ / run_id, error)) return true;
  return journal_.Has(run_id);
}

absl::StatusOr<std::string> RunQueue::ChooseId(const std::string& name, int64_t number) const {
  for (;; ++number) {
    std::string id = absl::StrCat(name, "-", number);
    HONE_ASSIGN_OR_RETURN(const bool taken, IsTaken(id));
    if (!taken) return id;
  }
}

absl::StatusOr<BookedRun> RunQueue::Submit(v1::RunSpec spec, const std::string& run_id,
                                           const std::string& request_id) {
  const std::lock_guard lock(mutex_);
  if (absl::StatusOr<BookedRun> known = TheOne(journal_.WithRequestId(request_id));
      !absl::IsNotFound(known.status())) {
    return known;
  }
  if (draining_) return absl::UnavailableError("the orchestrator is stopping");
  if (std::ranges::count_if(entries_, [](const auto& each) { return !each.second.started; }) >=
      kMostQueued) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the queue is full, with ", kMostQueued, " runs; submit it again later"));
  }
  Submission submission = {.id = run_id};
  HONE_ASSIGN_OR_RETURN(submission.number, journal_.NextNumber());
  if (run_id.empty()) {
    HONE_ASSIGN_OR_RETURN(submission.id, ChooseId(spec.name(), submission.number));
  }
  HONE_ASSIGN_OR_RETURN(const bool taken, IsTaken(submission.id));
  if (taken)
    return absl::AlreadyExistsError(absl::StrCat("there is already a run called '", run_id, "'"));
  spec.set_name(submission.id);
  spec.set_output_dir((folder_ / submission.id).string());
  submission.run = NewRun(submission.id, v1::RUN_STATE_QUEUED);
  submission.run.set_waiting_for(kTurn);
  HONE_RETURN_IF_ERROR(journal_.Add(submission, SpecToYaml(spec), request_id));
  LogInfo("queued the run ", submission.id);
  entries_[submission.number] = {submission.id, std::make_shared<RunStatus>(submission.run)};
  changed_.notify_one();
  return Booked(submission);
}

absl::StatusOr<BookedRun> RunQueue::Find(const std::string& run_id) {
  const std::lock_guard lock(mutex_);
  return TheOne(journal_.WithId(run_id));
}

absl::StatusOr<BookedRun> RunQueue::FindRequest(const std::string& request_id) {
  const std::lock_guard lock(mutex_);
  return TheOne(journal_.WithRequestId(request_id));
}

absl::StatusOr<std::vector<BookedRun>> RunQueue::List(int64_t before, int64_t count) {
  const std::lock_guard lock(mutex_);
  HONE_ASSIGN_OR_RETURN(const std::vector<Submission> newest, journal_.Newest(before, count));
  std::vector<BookedRun> runs;
  runs.reserve(newest.size());
  for (const Submission& submission : newest) runs.push_back(Booked(submission));
  return runs;
}

absl::StatusOr<BookedRun> RunQueue::Cancel(const std::string& run_id) {
  const std::lock_guard lock(mutex_);
  HONE_ASSIGN_OR_RETURN(BookedRun booked, TheOne(journal_.WithId(run_id)));
  if (booked.status->Get().has_end_time()) return booked;
  Entry& entry = entries_.at(booked.number);
  entry.cancelled = true;
  entry.status->Update([](v1::Run& run) {
    if (!run.has_end_time()) run.set_state(v1::RUN_STATE_CANCELLING);
  });
  changed_.notify_one();
  HONE_RETURN_IF_ERROR(entry.job != nullptr ? entry.job->Cancel()
                                            : RunJournal(journal_.database(), run_id).NoteCancel());
  return booked;
}

}  // namespace hone
