// Follows and cancels one run through an orchestrator's public API.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "common/service/address.h"
#include "hone/v1/runs.pb.h"

namespace hone {

class RunClient {
 public:
  // Until it is destroyed, it calls `on_change` on another thread, and at last `on_close`.
  static std::unique_ptr<RunClient> Watch(const Address& orchestrator, const std::string& run_id,
                                          std::function<void(v1::Run)> on_change,
                                          std::function<void()> on_close);
  virtual ~RunClient() = default;

  virtual absl::Status Cancel() = 0;
};

}  // namespace hone
