// The trainer's part of a checkpoint: the trained weights and the optimizer's state.
#pragma once

#include <filesystem>

#include "common/weights/base_model.h"

namespace hone {

struct TrainerState {
  NamedTensors weights;
  NamedTensors optimizer;  // may be empty
};

absl::Status WriteState(const TrainerState& state, const BaseModel& base, const v1::RunSpec& spec,
                        const std::filesystem::path& checkpoint);

// Overwrites the tensors of `state`.
absl::Status ReadState(const std::filesystem::path& checkpoint, const TrainerState& state);

}  // namespace hone
