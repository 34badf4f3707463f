// The RL loop: issues groups, cuts batches, and passes weights on. It reacts to one event at a
// time on one thread, never waits, and knows workers only by their lease.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "common/artifacts/run_folder.h"
#include "common/base/stopwatch.h"
#include "services/orchestrator/data/run_inputs.h"
#include "services/orchestrator/rl/evaluator.h"
#include "services/orchestrator/rl/group.h"
#include "services/orchestrator/rl/run_record.h"
#include "services/orchestrator/rl/schedule.h"
#include "services/orchestrator/rl/task_feed.h"
#include "services/orchestrator/rl/weight_relay.h"

namespace hone {

class RlLoop {
 public:
  // The spec is resolved. It, the inputs and the record must outlive the loop.
  RlLoop(const v1::RunSpec& spec, const RunInputs& inputs, SendCommand send, RunRecord& record);

  // Call it before any event.
  absl::Status Start();

  // A worker is added once it has loaded the run.
  void SetTrainer(int64_t trainer);
  void AddServer(int64_t server);
  void RemoveServer(int64_t server);

  absl::Status OnGroupFinished(int64_t server, v1::GroupFinished reply);
  void OnWeightsUpdated(int64_t server, const v1::WeightsUpdated& reply);
  absl::Status OnBatchTrained(const v1::BatchTrained& reply);

  // Abandons all sampling. A batch that the trainer already has still counts when it ends.
  void Stop();

  // The last step and the last evaluation are over.
  bool done() const { return version_ == last_step_ && !evaluator_.active(); }
  int64_t version() const { return version_; }

 private:
  // From when its groups are issued until it is trained.
  struct Step {
    std::vector<Group> groups;  // with consecutive ids
    int64_t unfinished = 0;
    std::optional<Stopwatch> sampling_time;
    std::optional<v1::BatchDelivery> delivery;  // once it is cut
    v1::StepSummary summary;

    Group& Find(int64_t id) { return groups.at(id - groups.front().id); }
  };

  absl::Status IssueSteps();
  void Dispatch();
  void StartGroups();
  absl::Status CutFinishedSteps();
  void WarnAboutDrops(const Step& step);

  const v1::RunSpec& spec_;
  const RunInputs& inputs_;
  const SendCommand send_;
  RunRecord& record_;
  const RunFolder folder_;
  const Sampling sampling_;
  const int64_t lead_;  // steps that sampling may run ahead of training
  TaskFeed feed_;
  Schedule schedule_;
  WeightRelay relay_;
  Evaluator evaluator_;

  // version_ <= sent_to_trainer_ <= cut_ <= issued_ <= last_step_
  int64_t version_ = 0;
  int64_t sent_to_trainer_ = 0;
  int64_t cut_ = 0;
  int64_t issued_ = 0;
  int64_t last_step_ = TaskFeed::kEndless;

  std::map<int64_t, Step> steps_;
  std::optional<int64_t> trainer_;
  std::optional<Stopwatch> step_time_;
  int64_t next_group_id_ = 1;
  int64_t empty_batches_in_a_row_ = 0;
  bool stopped_ = false;
};

}  // namespace hone
