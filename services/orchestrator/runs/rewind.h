// Takes a run folder back to the point that an attempt starts from.
#pragma once

#include "services/orchestrator/runs/start_point.h"

namespace hone {

// Later checkpoints, rollouts and results get names that end in .old-N. Only work in progress is
// deleted. The trace is left for TraceWriter to cut.
absl::Status Rewind(const v1::RunSpec& spec, StartPoint& start);

}  // namespace hone
