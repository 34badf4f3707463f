// The public gRPC face of an orchestrator.
#pragma once

#include <memory>
#include <optional>

#include "services/orchestrator/api/trust.h"
#include "services/orchestrator/runs/run_book.h"

namespace grpc {
class Service;
}

namespace hone {

// With no trust, it takes no runs and no uploads. `runs` must outlive it.
std::shared_ptr<grpc::Service> MakeRunService(RunBook& runs, std::optional<Trust> trust);

}  // namespace hone
