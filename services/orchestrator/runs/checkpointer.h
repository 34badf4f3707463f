// Decides when a checkpoint is due, commits what the trainer wrote, and removes old ones.
#pragma once

#include <deque>
#include <filesystem>
#include <map>
#include <optional>
#include <set>

#include "common/artifacts/checkpoint.h"
#include "common/base/stopwatch.h"
#include "hone/v1/workers.pb.h"
#include "services/orchestrator/data/run_inputs.h"

namespace hone {

// Evaluations' scores, by step. Higher is better.
using Scores = std::map<int64_t, double>;

class Checkpointer {
 public:
  // The arguments must outlive it. `first_step` is the one that the run goes on from.
  Checkpointer(const v1::RunSpec& spec, const RunInputs& inputs, const Scores& scores,
               int64_t first_step, bool recovers);

  bool IsDue(int64_t step, bool is_last) const;
  // Makes the folder for the trainer to fill. `position` is absent for a step still being trained.
  absl::StatusOr<v1::SaveCheckpoint> Begin(int64_t step, std::optional<RunPosition> position,
                                           int64_t trainer_epoch);
  // Takes the answer to the oldest Begin. `latest` stands in for an absent position.
  absl::Status Commit(const v1::CheckpointSaved& saved, const RunPosition& latest);
  // For when the trainer is lost.
  void Abandon();

  bool busy() const { return !pending_.empty(); }
  // No recovery will start from before this step.
  int64_t OldestFallback() const;

 private:
  struct Pending {
    int64_t step;
    std::optional<RunPosition> position;
    std::filesystem::path partial;
  };

  absl::Status Complete(const CheckpointFolder& folder, const v1::CheckpointSaved& saved,
                        const RunPosition& position) const;
  void Prune();

  const v1::RunSpec& spec_;
  const RunInputs& inputs_;
  const Scores& scores_;
  const std::filesystem::path folder_;
  std::set<int64_t> committed_;
  std::set<int64_t> pinned_;  // by the `keep_interval` that they were saved with
  std::deque<Pending> pending_;
  int64_t last_begun_;
  Stopwatch since_last_;
  double most_seconds_between_;
};

}  // namespace hone
