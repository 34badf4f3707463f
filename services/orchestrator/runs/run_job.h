// Takes one run to its final state, in as many attempts as that needs.
//
// An attempt that loses its trainer or fills the disk is thrown away whole. The next starts from
// what is on the disk, just as it would after a crash of this process.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "services/orchestrator/runs/run_driver.h"

namespace hone {

// All must outlive the job.
struct JobContext {
  Database& database;
  WorkerPool& pool;
  Metrics& metrics;
  RunOptions options;
  // May refuse a spec just before its files are read.
  std::function<absl::Status(const v1::RunSpec&)> admit;
};

class RunJob {
 public:
  // A run with a smaller `number` gets workers first.
  RunJob(v1::RunSpec spec, int64_t number, StartMode mode, RunStatus& status,
         const JobContext& context);

  // Returns once the run has ended or is suspended. Fails if its end could not be stored.
  absl::Status Execute();

  // From any thread. The run stops even if the wish could not be stored.
  absl::Status Cancel();
  void Suspend();

 private:
  void Enlist();
  absl::Status OpenInputs();
  absl::StatusOr<AttemptEnd> Attempt();
  AttemptEnd Review(AttemptEnd end);
  bool MayWaitForDisk();
  void WaitForDisk(const v1::RunError& error);

  const v1::RunSpec spec_;
  const int64_t number_;
  const JobContext& context_;
  const RunOptions& options_;
  StartMode mode_;
  RunStatus& status_;
  Wishes wishes_;
  RunInbox inbox_;
  RunJournal journal_;
  RunRecorder recorder_;
  std::optional<RunInputs> inputs_;
  std::unique_ptr<UserCode> code_;

  int64_t attempt_ = 0;
  std::unique_ptr<WorkerPool::Crew> crew_;
  bool isolated_ = false;             // the next attempt shares no worker
  std::optional<v1::RunError> loss_;  // that ended the last attempt

  // Since the disk was first found full at this step.
  struct DiskWait {
    int64_t step;
    Stopwatch time;
    int64_t tries = 0;
  };
  std::optional<DiskWait> disk_wait_;
};

}  // namespace hone
