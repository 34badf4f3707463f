// Drives one attempt at a run: feeds its loop with the workers' news, decides what a lost worker
// means, and saves a checkpoint and the result however the run ends.
#pragma once

#include <optional>
#include <string>

#include "common/base/stopwatch.h"
#include "services/orchestrator/data/run_inputs.h"
#include "services/orchestrator/loop/loop.h"
#include "services/orchestrator/rewards/user_code.h"
#include "services/orchestrator/runs/recorder.h"
#include "services/orchestrator/runs/roster.h"
#include "services/orchestrator/workers/worker_pool.h"

namespace hone {

// All must outlive the driver.
struct RunParts {
  const v1::RunSpec& spec;
  const RunOptions& options;
  const RunInputs& inputs;
  const StartPoint& start;
  const Wishes& wishes;
  RunInbox& inbox;
  WorkerPool::Crew& crew;
  UserCode& code;
  RunRecorder& recorder;
  RunStatus& status;
};

class RunDriver {
 public:
  // `loss` is what ended the attempt before, if a worker did.
  RunDriver(const RunParts& parts, int64_t attempt, const std::optional<v1::RunError>& loss);

  AttemptEnd Drive();

 private:
  static constexpr int64_t kDivergedSteps = 5;

  // run_driver.cc
  void Open(Letter letter);
  absl::Status Handle(const Worker& worker, v1::WorkerEvent event);
  absl::Status OnLoaded(const Worker& worker, const v1::RunLoaded& loaded);
  absl::Status OnTrainerReady(const Worker& worker, const v1::PublishedWeights& weights);
  absl::Status OnTrained(const v1::BatchTrained& trained);
  void SaveIfDue(bool is_last);
  void OnSaved(const v1::CheckpointSaved& saved);
  std::string WaitingFor() const;
  void Show();

  // attempt_ending.cc
  void OnLost(const WorkerNews& news);
  void OnServerLost(const WorkerNews& news, const v1::RunError& error);
  void RemoveServer(const Worker& worker, v1::RunError why);
  void ReleaseDrainedServers();
  void ObeyWishes();
  void CheckDeadlines();
  bool IsEnding() const { return end_ && end_->cause != AttemptEnd::Cause::kHandedOver; }
  void Halt(AttemptEnd end);
  // With the export, unless that has been tried or cannot be had.
  void Finish(v1::RunState state);
  void Fail(v1::RunError error);
  // With a checkpoint, for another attempt to go on from.
  void HandOver(AttemptEnd end);
  // With nothing more from the trainer.
  void Abort(AttemptEnd end);
  absl::Status OnExported(const v1::ResultExported& exported);

  const v1::RunSpec& spec_;
  const RunOptions& options_;
  const RunInputs& inputs_;
  const StartPoint& start_;
  const Wishes& wishes_;
  const int64_t attempt_;
  const bool restores_;
  RunInbox& inbox_;
  WorkerPool::Crew& crew_;
  RunRecorder& recorder_;
  RunStatus& status_;
  Roster roster_;
  Checkpointer checkpointer_;
  Sampler sampler_;
  std::unique_ptr<Loop> loop_;

  std::optional<Worker> trainer_;  // once it is ready for a batch
  bool running_ = false;
  int64_t failed_steps_in_a_row_ = 0;  // whose gradient was not finite
  int64_t servers_lost_ = 0;           // since the sampler's count was the next one
  int64_t sampled_at_loss_ = 0;
  bool server_failed_ = false;  // one that lives on, and that only a new attempt can have again

  std::optional<std::pair<v1::RunState, std::string>> shown_;  // with what it waits for
  bool roster_changed_ = true;
  Stopwatch since_gauges_;

  std::optional<AttemptEnd> end_;
  std::optional<Stopwatch> since_cancel_;
  bool exporting_ = false;
  Stopwatch since_halt_;
};

}  // namespace hone
