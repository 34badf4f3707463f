// Runs a spec on local services for the sake of its timings.
#pragma once

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "hone/v1/runs.pb.h"
#include "hone/v1/spec.pb.h"

namespace hone {

struct TimedRun {
  absl::Time start_time;
  v1::Run run;
  std::vector<v1::StepSummary> steps;  // the first is the warm-up
  double peak_gib = 0;                 // of the GPU or, on a CPU, of all the processes
};

// The caller removes it.
absl::StatusOr<std::filesystem::path> MakeTemporaryFolder(const std::string& command);

// The spec is resolved, and its run folder is new or empty.
absl::StatusOr<TimedRun> TimeRun(const v1::RunSpec& spec);

}  // namespace hone
