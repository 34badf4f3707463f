// Which run the checkpoints in a `ckpt.output_dir` belong to. Those in a run folder are its own.
#pragma once

#include "absl/status/status.h"
#include "hone/v1/spec.pb.h"

namespace hone {

bool OwnsCheckpoints(const v1::RunSpec& spec);

// Refuses checkpoints whose own run folder is still where it was. Others may be taken over, as
// when only they were kept of a machine that is gone.
absl::Status CheckNoOtherOwner(const v1::RunSpec& spec);

// Both folders must exist.
absl::Status ClaimCheckpoints(const v1::RunSpec& spec);

}  // namespace hone
