// `hone serve`: the API on a model of its own, with no run.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "services/rollout/standalone.h"

namespace hone {

// `settings` is a ServeSettings. It prints the API's URL once it answers, and returns after a
// signal. `run_engine` is RunStandalone, whose library depends on this one.
absl::Status Serve(std::string_view settings, decltype(RunStandalone)& run_engine);

}  // namespace hone
