// Samples and scores the held-out tasks, one weight version at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "services/orchestrator/sampling/sampler.h"

namespace hone {

class Evaluator {
 public:
  using OnDone = std::function<absl::Status(v1::Evaluation)>;

  // All must outlive it.
  Evaluator(const v1::RunSpec& spec, const RunInputs& inputs, Sampler& sampler, RunRecord& record);

  bool active() const { return unfinished_ > 0; }

  // Gives the sampler a group for each task. Its servers must stay at `version` until `on_done`.
  absl::Status Begin(int64_t version, OnDone on_done);

 private:
  absl::Status ReadTasks();
  absl::Status Finish(size_t index, Group group);

  const v1::RunSpec& spec_;
  const RunInputs& inputs_;
  Sampler& sampler_;
  RunRecord& record_;
  const Sampling sampling_;
  std::vector<Group> groups_;
  int64_t skipped_prompts_ = 0;
  int64_t next_id_ = int64_t{1} << 48;  // apart from training's ids, which seed its samples
  int64_t version_ = 0;
  int64_t unfinished_ = 0;
  OnDone on_done_;
};

}  // namespace hone
