// A run's Prometheus metrics that change once a step.
#pragma once

#include "common/service/metrics.h"
#include "hone/v1/runs.pb.h"

namespace hone {

void ExportStep(const v1::StepSummary& summary, bool sampled, RunMetrics& metrics);

}  // namespace hone
