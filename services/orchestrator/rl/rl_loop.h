// The RL loop: issues groups, cuts batches, and passes weights on.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "services/orchestrator/loop/loop.h"
#include "services/orchestrator/rl/learning_checks.h"
#include "services/orchestrator/sampling/task_feed.h"

namespace hone {

class RlLoop final : public Loop {
 public:
  explicit RlLoop(LoopContext context);

  absl::Status Start() override;
  absl::Status SetTrainer(int64_t trainer, const v1::PublishedWeights& weights) override;
  absl::Status OnBatchTrained(const v1::BatchTrained& reply) override;
  absl::Status OnBatchScored(const v1::BatchScored& reply) override;
  void Stop() override;
  bool done() const override { return trainer_ && version() >= last_step_ && !evaluator_.active(); }
  int64_t ready_batches() const override { return cut_ - sent_step(); }

 private:
  // From when its groups are issued until it is trained. An earlier attempt's has only `batch`.
  struct Step {
    std::vector<Group> groups;  // those that are scored; in the order of their ids once it is cut
    int64_t unfinished = 0;
    int64_t first_cursor = 0;  // before its groups
    int64_t cursor = 0;        // after them
    KeptBatch batch;
    std::optional<v1::Batch> unscored;  // it is cut, and awaits its old log-probs
    bool written = false;
  };

  int64_t LastOfBatch(int64_t step) const;
  bool OpensBatch(int64_t step) const;
  absl::Status IssueSteps();
  absl::Status Issue(int64_t number, TaskFeed::Draw draw);
  absl::Status OnScored(int64_t number, Group group);
  absl::Status CutFinishedSteps();
  absl::Status Write(Step& step, v1::Batch batch) const;
  bool IsSampled(int64_t step) const;
  absl::Status BeginEvaluation();
  absl::Status TrainNext();

  const Sampling sampling_;
  const std::filesystem::path batches_;
  TaskFeed feed_;
  LearningChecks checks_;

  // version() <= sent_step() <= cut_ <= issued_ <= last_step_
  int64_t cut_ = version() + std::ssize(origin_.kept);
  int64_t issued_ = cut_;
  int64_t last_step_ = TaskFeed::kEndless;

  std::map<int64_t, Step> steps_;
  std::optional<absl::Time> last_end_;  // of a step or an evaluation
  int64_t next_group_id_ =
      origin_.kept.empty() ? position_.next_group_id : origin_.kept.back().next_group_id;
  int64_t next_uncut_id_ = next_group_id_;
};

}  // namespace hone
