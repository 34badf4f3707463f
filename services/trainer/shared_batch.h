// Gives every rank the batch that rank 0 was sent, so that the orchestrator sends it only once.
#pragma once

#include "absl/status/statusor.h"
#include "common/collectives/communicator.h"
#include "hone/v1/batch.pb.h"

namespace hone {

// Collective, on the CPU. Only rank 0's `delivery` is read.
absl::StatusOr<v1::Batch> ShareBatch(const v1::BatchDelivery& delivery, Communicator& ranks);

}  // namespace hone
