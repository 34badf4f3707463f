// Serves and takes the files of a run, for workers that share no folder with the orchestrator.
#pragma once

#include <memory>

#include "services/orchestrator/workers/worker_pool.h"

namespace grpc {
class Service;
}

namespace hone {

std::shared_ptr<grpc::Service> MakeFileService(WorkerPool& pool, Metrics& metrics);

}  // namespace hone
