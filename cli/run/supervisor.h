// Runs a spec on local services, shows its progress, restarts those that die or freeze, and leaves
// no process behind.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "cli/run/local_services.h"
#include "hone/v1/runs.pb.h"
#include "hone/v1/spec.pb.h"

namespace hone {

struct LocalRunOutcome {
  // OK if the run succeeded or was cancelled on request. If a service died for good, it names
  // the service and holds the end of its log.
  absl::Status status;
  v1::Run run;                    // as last seen
  int64_t peak_memory_bytes = 0;  // the sum of each service's own peak
  bool disturbed = false;         // a service was lost, or the run went back to a checkpoint
};

// The run folder must hold the spec. It takes over the stop signals, so call it once, from the
// main thread.
LocalRunOutcome RunLocally(const v1::RunSpec& spec, const LocalOptions& options);

}  // namespace hone
