// The gRPC face of a run.
#pragma once

#include <functional>
#include <memory>

#include "services/orchestrator/runs/run_status.h"

namespace grpc {
class Service;
}

namespace hone {

// `cancel` must not block.
std::shared_ptr<grpc::Service> MakeRunService(const RunStatus& status,
                                              std::function<void()> cancel);

}  // namespace hone
