// The gRPC face of a WorkerPool.
#pragma once

#include <memory>

#include "services/orchestrator/workers/worker_pool.h"

namespace grpc {
class Service;
}

namespace hone {

std::shared_ptr<grpc::Service> MakeWorkerService(WorkerPool& pool);

}  // namespace hone
