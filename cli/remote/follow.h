// Shows a run's progress until it ends.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "cli/remote/remote.h"

namespace hone {

// The status is what `hone run` would end with. With `json` it prints each change to stdout.
absl::Status Follow(Remote& remote, const std::string& name, int64_t after_step, bool json);

}  // namespace hone
