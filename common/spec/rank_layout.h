// How `parallel` divides a trainer's ranks, whose number only the launcher may know.
#pragma once

#include "absl/status/status.h"
#include "common/base/devices.h"
#include "hone/v1/spec.pb.h"

namespace hone {

inline bool Compresses(const v1::ParallelSpec& layout) {
  return layout.compression().type() != v1::COMPRESSION_TYPE_NONE;
}

// `dp_replicate`, or its default for that many ranks.
int Replicas(const v1::ParallelSpec& layout, int ranks);

// The error opens with the key at fault, and calls their number `ranks_name`.
absl::Status CheckLayout(const v1::ParallelSpec& layout, int ranks,
                         std::string_view ranks_name = "WORLD_SIZE");

}  // namespace hone
