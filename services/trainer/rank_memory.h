// The memory plan of one of a trainer's ranks.
#pragma once

#include <memory>

#include "common/weights/worker_host.h"
#include "services/trainer/parallel/mesh.h"

namespace hone {

// Both are collective.

// WorkerHost::Admit, for as many ranks as there are, whoever started them.
absl::StatusOr<std::shared_ptr<Tenancy>> AdmitRank(WorkerHost& host, v1::WorkerCommand load,
                                                   const BaseModel& base, const Mesh& mesh);

// Ranks must cut a batch alike, and those that share a micro-batch must recompute the same layers.
MemoryPlan LeastOverRanks(MemoryPlan own, const Mesh& mesh);

}  // namespace hone
