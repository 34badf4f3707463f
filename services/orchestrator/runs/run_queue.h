// The submitted runs: keeps them in the journal, and gives the earliest few a thread each.
#pragma once

#include <condition_variable>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "services/orchestrator/journal/journal.h"
#include "services/orchestrator/runs/run_book.h"
#include "services/orchestrator/runs/run_job.h"

namespace hone {

class RunQueue final : public RunBook {
 public:
  // It takes up the journal's unfinished runs. Each run's folder is in `folder`.
  static absl::StatusOr<std::unique_ptr<RunQueue>> Open(Journal& journal,
                                                        std::filesystem::path folder,
                                                        int64_t max_active, JobContext context);

  // Starts runs until Drain is called, and returns when all have ended or are suspended.
  void Serve();
  void Drain();

  absl::StatusOr<BookedRun> Submit(v1::RunSpec spec, const std::string& run_id,
                                   const std::string& request_id) override;
  absl::StatusOr<BookedRun> Find(const std::string& run_id) override;
  absl::StatusOr<BookedRun> FindRequest(const std::string& request_id) override;
  absl::StatusOr<std::vector<BookedRun>> List(int64_t before, int64_t count) override;
  absl::StatusOr<BookedRun> Cancel(const std::string& run_id) override;

 private:
  // Until the journal has its end.
  struct Entry {
    std::string id;
    std::shared_ptr<RunStatus> status;
    bool cancelled = false;
    bool started = false;
    std::shared_ptr<RunJob> job;  // while its thread can hear of a wish
    std::thread thread;
    std::optional<absl::Status> stored;  // once that thread is done
  };

  RunQueue(Journal& journal, std::filesystem::path folder, int64_t max_active, JobContext context)
      : journal_(journal),
        folder_(std::move(folder)),
        max_active_(max_active),
        context_(std::move(context)) {}

  void Work(int64_t number, Entry& entry);
  absl::StatusOr<v1::RunSpec> ReadSpec(const std::string& run_id) const;

  // These need the mutex held.
  int64_t Tend();
  BookedRun Booked(const Submission& submission) const;
  absl::StatusOr<BookedRun> TheOne(const absl::StatusOr<std::vector<Submission>>& found) const;
  absl::StatusOr<std::string> ChooseId(const std::string& name, int64_t number) const;
  absl::StatusOr<bool> IsTaken(const std::string& run_id) const;

  Journal& journal_;
  const std::filesystem::path folder_;
  const int64_t max_active_;
  const JobContext context_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<int64_t, Entry> entries_;  // by number
  bool draining_ = false;
};

}  // namespace hone
