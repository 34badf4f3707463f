// Samples and scores the held-out prompts, one weight version at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "common/base/stopwatch.h"
#include "services/orchestrator/data/run_inputs.h"
#include "services/orchestrator/rl/group.h"
#include "services/orchestrator/rl/run_record.h"
#include "services/orchestrator/rl/schedule.h"

namespace hone {

class Evaluator {
 public:
  Evaluator(const v1::RunSpec& spec, const RunInputs& inputs, RunRecord& record);

  bool active() const { return unfinished_ > 0; }

  // Adds a group for each held-out prompt to the schedule.
  absl::Status Begin(int64_t version, Schedule& schedule);
  v1::StartGroup Start(int64_t group_id);
  // The last group to finish records the evaluation.
  absl::Status Finish(v1::GroupFinished reply);

 private:
  absl::Status ReadPrompts();
  Group& Find(int64_t group_id) { return groups_.at(group_id - groups_.front().id); }

  const v1::RunSpec& spec_;
  const RunInputs& inputs_;
  RunRecord& record_;
  const Sampling sampling_;
  std::vector<Group> groups_;
  int64_t skipped_prompts_ = 0;
  int64_t next_id_ = int64_t{1} << 48;  // apart from training's ids, which seed its samples
  int64_t version_ = 0;
  int64_t unfinished_ = 0;
  std::optional<Stopwatch> sampling_time_;
};

}  // namespace hone
