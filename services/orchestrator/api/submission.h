// Turns a SubmitRunRequest into a spec that is fit to queue.
#pragma once

#include "absl/status/statusor.h"
#include "hone/v1/runs.pb.h"
#include "services/orchestrator/api/trust.h"

namespace hone {

// Of its ids and its size.
absl::Status CheckSubmitRequest(const v1::SubmitRunRequest& request);

// Confined, resolved and pinned to the hub's commit. It reads the model's small files, and no rows.
absl::StatusOr<v1::RunSpec> SubmittedSpec(const v1::SubmitRunRequest& request, const Trust& trust);

}  // namespace hone
