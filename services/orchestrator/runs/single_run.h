// The one run of an orchestrator that was given a spec file.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>

#include "services/orchestrator/journal/journal.h"
#include "services/orchestrator/runs/run_book.h"
#include "services/orchestrator/runs/run_job.h"

namespace hone {

class SingleRun final : public RunBook {
 public:
  // An empty `state_dir` is the run folder's.
  SingleRun(v1::RunSpec spec, StartMode mode, const std::filesystem::path& state_dir);

  // Claims the folders, opens the pool, and closes it again. Returns the run once it has ended, or
  // is suspended.
  v1::Run Execute(const RunOptions& options, WorkerPool& pool, Metrics& metrics);
  void RequestCancel();
  void Suspend();
  RunStatus& status() { return *status_; }

  absl::StatusOr<BookedRun> Submit(v1::RunSpec spec, const std::string& run_id,
                                   const std::string& request_id) override;
  absl::StatusOr<BookedRun> Find(const std::string& run_id) override;
  absl::StatusOr<BookedRun> FindRequest(const std::string& request_id) override;
  absl::StatusOr<std::vector<BookedRun>> List(int64_t before, int64_t count) override;
  absl::StatusOr<BookedRun> Cancel(const std::string& run_id) override;

 private:
  absl::Status Claim();
  absl::Status Run(const RunOptions& options, WorkerPool& pool, Metrics& metrics);

  const v1::RunSpec spec_;
  const StartMode mode_;
  const std::filesystem::path state_dir_;
  const std::shared_ptr<RunStatus> status_;
  std::unique_ptr<Journal> journal_;

  std::mutex mutex_;
  bool cancelled_ = false;
  bool suspended_ = false;
  RunJob* job_ = nullptr;  // while it runs
};

}  // namespace hone
