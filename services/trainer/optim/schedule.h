// The learning rate at each step of a run.
#pragma once

#include <cstdint>
#include <optional>

#include "hone/v1/spec.pb.h"

namespace hone {

// `step` counts from 0. A run with no `length` holds the peak once it has warmed up.
double LearningRate(const v1::RunSpec& spec, int64_t step, std::optional<int64_t> length);

}  // namespace hone
