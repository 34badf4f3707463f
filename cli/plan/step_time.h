// A rough time for one step: the hardware's floor, times what hone's benchmarks take over theirs.
#pragma once

#include <optional>

#include "common/spec/forecast.h"

namespace hone {

// With rows that fill `model.seq_len`, and completions of `rollout.max_tokens`. Nothing for a GPU
// that is not one of KnownCards.
std::optional<double> RoughStepSeconds(const RunShape& run, const TargetDevice& device);

}  // namespace hone
