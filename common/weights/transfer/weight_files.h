// Weights in a shared folder: a snapshot is safetensors files, and a delta is the length of its
// manifest in 8 bytes, the manifest, and its codes.
#pragma once

#include <filesystem>

#include "common/weights/transfer/weight_update.h"
#include "hone/v1/workers.pb.h"

namespace hone {

// All but the location.
v1::PublishedWeights DescribeWeights(const WeightImage& image);

// Both write atomically, under names that hold the version's epoch: a trainer that has lost its
// lease must not write over its successor's. Nor do they make the folder, which goes when the run
// ends. A file is no larger than `shard_bytes`, unless one part is.
absl::StatusOr<v1::PublishedWeights> WriteSnapshot(const WeightImage& image,
                                                   const std::filesystem::path& folder,
                                                   int64_t shard_bytes);
absl::StatusOr<v1::PublishedWeights> WriteDelta(const WeightImage& result, const WeightDelta& delta,
                                                const std::filesystem::path& folder);

// Reads a snapshot or a delta into `held`, and returns the bytes read. `held` is empty after an
// error. These are hone's own files, so a broken one is DataLoss and not the user's mistake.
absl::StatusOr<int64_t> ReadWeights(const v1::PublishedWeights& weights, at::Device device,
                                    WeightImage& held);

}  // namespace hone
