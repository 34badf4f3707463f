// The engine with no orchestrator, for `hone serve`.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "common/service/metrics.h"
#include "services/rollout/api_port.h"

namespace hone {

struct StandaloneModel {
  std::filesystem::path folder;
  std::optional<std::filesystem::path> adapter;
  bool nf4 = false;
  std::string device = "auto";  // or cpu or cuda
  int32_t context_tokens = 0;   // the port has fewer if the KV cache cannot hold that many
};

// Loads the model, calls `ready`, and serves the port on this thread until `stop` is notified.
// Calls that are open when it returns fail with Unavailable.
absl::Status RunStandalone(const StandaloneModel& model,
                           absl::FunctionRef<absl::Status(std::shared_ptr<ApiPort>)> ready,
                           const absl::Notification& stop, Metrics& metrics);

}  // namespace hone
