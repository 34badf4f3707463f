// Takes one run from its start to its final state: feeds the RL loop with the workers' news,
// decides what a lost worker means, and exports the result however the run ends.
#pragma once

#include <optional>
#include <variant>

#include "common/base/stopwatch.h"
#include "common/service/mailbox.h"
#include "services/orchestrator/data/run_inputs.h"
#include "services/orchestrator/rl/rl_loop.h"
#include "services/orchestrator/runs/recorder.h"
#include "services/orchestrator/runs/run_status.h"
#include "services/orchestrator/workers/worker_pool.h"

namespace hone {

struct CancelRequest {};
using RunInbox = Mailbox<std::variant<CancelRequest, WorkerNews>>;

// How long a run goes without a worker that it needs.
struct Patience {
  double join_seconds = 120;    // for the first of each role
  double rejoin_seconds = 120;  // after losing the last rollout server
};

v1::RunError ToRunError(const absl::Status& status);

class RunDriver {
 public:
  RunDriver(const v1::RunSpec& spec, const RunInputs& inputs, Patience patience, WorkerPool& pool,
            Recorder& recorder, RunStatus& status);

  // Returns the run once it has ended.
  v1::Run Drive(RunInbox& inbox);

 private:
  absl::Status Handle(const Worker& worker, v1::WorkerEvent event);
  void OnLoaded(const Worker& worker, const v1::RunLoaded& loaded);
  void OnLost(const Worker& worker, const v1::WorkerFailure& failure);
  absl::Status OnExported(const v1::ResultExported& exported);
  void CheckDeadlines();

  // Each stops the loop and starts the export, unless that has happened.
  void Stop(v1::RunState state);
  void Fail(v1::RunError error);

  const v1::RunSpec& spec_;
  const RunInputs& inputs_;
  const Patience patience_;
  const RunFolder folder_;
  WorkerPool& pool_;
  Recorder& recorder_;
  RunStatus& status_;
  RlLoop loop_;

  std::optional<Worker> trainer_;  // once it has loaded the run
  Stopwatch since_start_;
  std::optional<v1::RunError> last_rollout_loss_;
  Stopwatch since_rollout_loss_;

  std::optional<v1::RunState> outcome_;
  std::optional<v1::RunError> error_;  // the first
  std::optional<Stopwatch> exporting_;
};

}  // namespace hone
