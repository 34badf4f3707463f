// Carries batches from the orchestrator to a trainer, over the filesystem or over gRPC.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "hone/v1/batch.pb.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// Stamps the format version. The filesystem transport writes the batch under `folder`.
absl::StatusOr<v1::BatchDelivery> ShipBatch(v1::Batch batch, v1::RolloutTransportType transport,
                                            const std::filesystem::path& folder);

absl::StatusOr<v1::Batch> ReceiveBatch(const v1::BatchDelivery& delivery);

}  // namespace hone
