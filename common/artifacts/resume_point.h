// Chooses the checkpoint that a run goes on from.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/artifacts/checkpoint.h"
#include "hone/v1/spec.pb.h"

namespace hone {

struct ResumePoint {
  CheckpointFolder folder;
  CheckpointManifest manifest;
  std::vector<std::string> damaged;  // what is wrong with each later one
};

// That of `ckpt.resume_step`, or the latest that is whole. Nothing if the run has no checkpoint,
// and an error if it has some and none will do.
absl::StatusOr<std::optional<ResumePoint>> FindResumePoint(const v1::RunSpec& spec);

}  // namespace hone
