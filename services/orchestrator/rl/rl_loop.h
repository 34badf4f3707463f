// The RL loop: issues groups, cuts batches, and passes weights on.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "common/artifacts/run_folder.h"
#include "common/base/stopwatch.h"
#include "services/orchestrator/loop/loop.h"
#include "services/orchestrator/rl/evaluator.h"
#include "services/orchestrator/rl/group.h"
#include "services/orchestrator/rl/run_record.h"
#include "services/orchestrator/rl/schedule.h"
#include "services/orchestrator/rl/task_feed.h"
#include "services/orchestrator/rl/weight_relay.h"

namespace hone {

class RlLoop final : public Loop {
 public:
  // The record must outlive the loop.
  RlLoop(LoopContext context, RunRecord& record);

  absl::Status Start() override;
  absl::Status SetTrainer(int64_t trainer, const v1::PublishedWeights& weights) override;
  void AddServer(int64_t server) override;
  void RemoveServer(int64_t server) override;
  absl::Status OnGroupFinished(int64_t server, v1::GroupFinished reply) override;
  void OnWeightsUpdated(int64_t server, const v1::WeightsUpdated& reply) override;
  absl::Status OnBatchTrained(const v1::BatchTrained& reply) override;
  void Stop() override;
  bool done() const override { return trainer_ && version() >= last_step_ && !evaluator_.active(); }

 private:
  // From when its groups are issued until it is trained.
  struct Step {
    std::vector<Group> groups;  // with consecutive ids
    int64_t unfinished = 0;
    std::optional<Stopwatch> sampling_time;
    std::optional<v1::BatchDelivery> delivery;  // once it is cut
    v1::StepSummary summary;
    int64_t cursor = 0;  // after its groups

    Group& Find(int64_t id) { return groups.at(id - groups.front().id); }
  };

  absl::Status IssueSteps();
  void Dispatch();
  void StartGroups();
  absl::Status CutFinishedSteps();
  void WarnAboutDrops(const Step& step);

  RunRecord& record_;
  const RunFolder folder_;
  const Sampling sampling_;
  const int64_t lead_;  // steps that sampling may run ahead of training
  TaskFeed feed_;
  Schedule schedule_;
  WeightRelay relay_;
  Evaluator evaluator_;

  // version() <= sent_step() <= cut_ <= issued_ <= last_step_
  int64_t cut_ = version();
  int64_t issued_ = version();
  int64_t last_step_ = TaskFeed::kEndless;

  std::map<int64_t, Step> steps_;
  std::optional<Stopwatch> step_time_;
  int64_t next_group_id_ = position_.next_group_id;
  int64_t empty_batches_in_a_row_ = 0;
};

}  // namespace hone
