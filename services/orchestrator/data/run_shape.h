// What a run's inputs tell its plan.
#pragma once

#include "common/spec/forecast.h"
#include "services/orchestrator/data/run_inputs.h"

namespace hone {

absl::StatusOr<RunShape> ShapeOf(const v1::RunSpec& spec, const RunInputs& inputs);

// The longest sequence that the run's first rows could make.
int32_t KnownTokens(const v1::RunSpec& spec, const RunInputs& inputs);

}  // namespace hone
