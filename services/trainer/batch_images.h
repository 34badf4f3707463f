// The images that a batch refers to.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "common/collectives/communicator.h"
#include "common/hub/model_config.h"
#include "hone/v1/spec.pb.h"
#include "services/trainer/packer.h"

namespace hone {

// Pixels, by the RowKey of their first token.
using RowImages = std::map<uint64_t, at::Tensor>;

absl::StatusOr<RowImages> LoadImages(const v1::TokenForest& forest,
                                     std::span<const MicroBatch> batch, const ModelConfig& model);

struct ClearedBatch {
  v1::Batch batch;
  int64_t missing_images = 0;
};

// If any rank lacks an image: the batch with no weight of any kind on the samples that saw it.
// Those are then never packed, so nothing stands in for the pixels. Collective, on the CPU.
absl::StatusOr<std::optional<ClearedBatch>> WithoutMissingImages(const v1::Batch& batch,
                                                                 const v1::VlmSpec& vlm,
                                                                 Communicator& ranks);

}  // namespace hone
