// Takes one run from its start to its final state: feeds its loop with the workers' news,
// decides what a lost worker means, and saves a checkpoint and the result however the run ends.
#pragma once

#include <optional>
#include <variant>

#include "common/base/stopwatch.h"
#include "common/service/mailbox.h"
#include "services/orchestrator/data/run_inputs.h"
#include "services/orchestrator/loop/loop.h"
#include "services/orchestrator/rewards/user_code.h"
#include "services/orchestrator/runs/recorder.h"
#include "services/orchestrator/runs/run_status.h"
#include "services/orchestrator/workers/worker_pool.h"

namespace hone {

struct CancelRequest {};
using RunInbox = Mailbox<std::variant<CancelRequest, WorkerNews, Callback>>;

struct DriverOptions {
  // How long a run goes without a worker that it needs:
  double join_seconds = 120;    // for the first of each role
  double rejoin_seconds = 120;  // after losing the last rollout server
  bool discard_result = false;
  bool evaluate = false;  // and do not train
};

v1::RunError ToRunError(const absl::Status& status);

// All must outlive the driver.
struct RunParts {
  const v1::RunSpec& spec;
  const RunInputs& inputs;
  const Rewound& start;
  RunInbox& inbox;
  WorkerPool& pool;
  UserCode& code;
  Recorder& recorder;
  RunStatus& status;
};

class RunDriver {
 public:
  RunDriver(const RunParts& parts, DriverOptions options);

  // Returns the run once it has ended.
  v1::Run Drive();

 private:
  absl::Status Handle(const Worker& worker, v1::WorkerEvent event);
  absl::Status OnLoaded(const Worker& worker, const v1::RunLoaded& loaded);
  absl::Status OnTrainerReady(const Worker& worker, const v1::PublishedWeights& weights);
  void OnLost(const Worker& worker, const v1::WorkerFailure& failure);
  absl::Status OnExported(const v1::ResultExported& exported);
  absl::Status OnTrained(const v1::BatchTrained& trained);
  void SaveIfDue(bool is_last);
  void OnSaved(const v1::CheckpointSaved& saved);
  bool Needs(v1::WorkerRole role) const;
  void CheckDeadlines();

  // Each stops the loop and starts the export, unless that has happened.
  void Stop(v1::RunState state);
  void Fail(v1::RunError error);

  const v1::RunSpec& spec_;
  const RunInputs& inputs_;
  const Rewound& start_;
  const bool restores_;
  const DriverOptions options_;
  RunInbox& inbox_;
  WorkerPool& pool_;
  Recorder& recorder_;
  RunStatus& status_;
  Checkpointer checkpointer_;
  Sampler sampler_;
  std::unique_ptr<Loop> loop_;

  std::optional<Worker> trainer_;  // once it is ready for a batch
  Stopwatch since_start_;
  std::optional<v1::RunError> last_rollout_loss_;
  Stopwatch since_rollout_loss_;

  std::optional<v1::RunState> outcome_;
  std::optional<v1::RunError> error_;  // the first
  int64_t failed_steps_in_a_row_ = 0;  // whose gradient was not finite
  bool exporting_ = false;
  Stopwatch since_stop_;
};

}  // namespace hone
