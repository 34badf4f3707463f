// Finds the weights that `--step` asks of a run.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "common/artifacts/checkpoint.h"
#include "hone/v1/spec.pb.h"

namespace hone {

struct SavedStep {
  int64_t step = 0;
  std::filesystem::path weights;
  std::optional<CheckpointFolder> checkpoint;  // absent for the run's result
};

// `wanted` is a number, "best" by `eval.metric`, or empty for the latest. A checkpoint's weights
// are verified.
absl::StatusOr<SavedStep> FindSavedStep(const v1::RunSpec& spec, const std::string& wanted);

}  // namespace hone
