// What `hone run` does about a run that is already there.
#pragma once

#include <filesystem>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/artifacts/run_folder.h"
#include "common/artifacts/trace.h"
#include "services/orchestrator/data/run_inputs.h"

namespace hone {

struct EarlierRun {
  std::filesystem::path
      folder;  // the run folder or, if only they are left, that of its checkpoints
  v1::RunSpec spec;
  Trace trace;
  bool has_result = false;
};

// Nothing if no run left anything worth keeping.
absl::StatusOr<std::optional<EarlierRun>> FindEarlierRun(const v1::RunSpec& spec);

// Whether the earlier run has taken all the steps of this one. If not, it can go on. An error shows
// what differs, unless `accept_changes`, or why it cannot go on, and the ways forward.
absl::StatusOr<bool> IsAlreadyDone(const EarlierRun& earlier, const v1::RunSpec& spec,
                                   const RunInputs& inputs, bool accept_changes);

// Renames the run folder to the first free NAME.old-N, which it returns.
absl::StatusOr<std::filesystem::path> MoveAside(const RunFolder& folder, const v1::RunSpec& spec);
// The same for each checkpoint in `ckpt.output_dir`.
absl::Status MoveCheckpointsAside(const v1::RunSpec& spec);

}  // namespace hone
