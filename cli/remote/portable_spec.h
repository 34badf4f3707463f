// Makes a spec that works on this machine into one that works on an orchestrator's.
#pragma once

#include "absl/status/statusor.h"
#include "cli/remote/commands.h"
#include "cli/remote/remote.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// Checks the spec as `hone run` would, uploads its files, and says on stderr what it changed.
absl::StatusOr<v1::RunSpec> PortableSpec(const SubmitArguments& arguments, Remote& remote);

}  // namespace hone
