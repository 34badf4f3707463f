// What `hone run` does about a run folder that is already there.
#pragma once

#include <filesystem>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/artifacts/run_folder.h"
#include "common/artifacts/trace.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// The trace of the folder's run, or nothing if that run left nothing worth keeping.
absl::StatusOr<std::optional<Trace>> FindEarlierRun(const RunFolder& folder,
                                                    const v1::RunSpec& spec);

// OK if the earlier run finished, with these settings and this data. Otherwise the error shows
// what differs, and the ways forward.
absl::Status CheckAlreadyDone(const RunFolder& folder, const Trace& trace, const v1::RunSpec& spec);

// Renames the folder to the first free NAME.old-N, which it returns.
absl::StatusOr<std::filesystem::path> MoveAside(const RunFolder& folder, const v1::RunSpec& spec);

}  // namespace hone
