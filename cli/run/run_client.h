// Follows and cancels one run through an orchestrator's public API.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "common/service/address.h"
#include "hone/v1/runs.pb.h"

namespace hone {

// Each is called on another thread, until the client is destroyed.
struct RunListener {
  std::function<void(v1::Run)> on_change;
  std::function<void()> on_close;    // after the last change
  std::function<void()> on_silence;  // the orchestrator has stopped answering
};

class RunClient {
 public:
  // With `after_step`, no later step is passed over.
  static std::unique_ptr<RunClient> Watch(const Address& orchestrator, const std::string& run_id,
                                          std::optional<int64_t> after_step, RunListener listener);
  virtual ~RunClient() = default;

  virtual absl::Status Cancel() = 0;
};

}  // namespace hone
