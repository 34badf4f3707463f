// The OpenAI-style HTTP API over an engine's port. It touches no tensors.
#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "common/service/metrics.h"
#include "services/rollout/api_port.h"

namespace hone {

namespace v1 {
class RunSpec;
}

// It answers on threads of its own. Destroying it ends the open requests, and does not need the
// engine to take another step.
class ApiServer {
 public:
  virtual ~ApiServer() = default;
};

// Offers a run's live weights, with the run's tokenizer, on the first free one of the loopback
// ports `rollout.api_port` and those of further replicas. It logs the address. `metrics` must
// outlive the server.
absl::StatusOr<std::unique_ptr<ApiServer>> StartApiServer(const v1::RunSpec& spec,
                                                          const std::filesystem::path& model_folder,
                                                          std::shared_ptr<ApiPort> port,
                                                          Metrics& metrics);

}  // namespace hone
