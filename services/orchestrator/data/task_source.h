// Where the prompts of one environment come from, and what scores their completions.
#pragma once

#include <memory>

#include "common/spec/task_specs.h"
#include "services/orchestrator/data/dataset.h"
#include "services/orchestrator/rewards/rewards.h"

namespace hone {

struct TaskSource {
  // It refuses a file in which no prompt fits `model.seq_len`.
  static absl::StatusOr<TaskSource> Open(TaskSpec spec, const PromptOptions& options);

  TaskSpec spec;
  std::shared_ptr<const Dataset> dataset;  // null if the environment makes its own tasks
  Rewards rewards;
};

}  // namespace hone
