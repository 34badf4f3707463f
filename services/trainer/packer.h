// Cuts a batch into micro-batches with no padding, holding each prompt once for its group.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/kernels/layouts.h"
#include "services/trainer/loss/batch_counts.h"

namespace hone {

inline uint64_t RowKey(int segment, int index) {
  return static_cast<uint64_t>(segment) << 32 | index;
}
inline TokenPlace PlaceOfRow(uint64_t key) {
  return {static_cast<int>(key >> 32), static_cast<int>(key)};
}

struct MicroBatch {
  // One entry for each row that goes through the layers.
  std::vector<int64_t> tokens;
  std::vector<int64_t> positions;
  std::vector<uint64_t> row_keys;  // each row's place in the batch
  std::vector<PackedSegment> segments;

  // One entry for each trained token.
  std::vector<int64_t> predicting_rows;
  std::vector<int64_t> targets;
  std::vector<TokenPlace> places;
};

// Every token with a weight is trained in exactly one micro-batch. A tree of more than `max_tokens`
// is split between its leaves and repeats their ancestors; one path is never split. Without
// `packing`, no two trees share a micro-batch. The weights of `idle` segments are ignored.
absl::StatusOr<std::vector<MicroBatch>> PackBatch(const v1::TokenForest& forest, int64_t max_tokens,
                                                  int64_t vocab, bool packing = true,
                                                  const std::vector<bool>& idle = {});

// The shortest runs of micro-batches whose loss can be computed apart from the others.
std::vector<std::span<const MicroBatch>> CutIntoParts(std::span<const MicroBatch> batch,
                                                      const BatchCounts& counts,
                                                      bool whole_samples);

}  // namespace hone
