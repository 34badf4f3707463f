// Which runs can be tenants of one worker, over one copy of the frozen weights.
#pragma once

#include <optional>
#include <string>

#include "hone/v1/spec.pb.h"

namespace hone {

// Runs with equal keys can. A run with none needs its workers to itself. The spec is resolved, and
// its revision pinned.
std::optional<std::string> SharingKey(const v1::RunSpec& spec);

// A trainer that has a rollout service in its process hands it the weights there, and no other
// server can have them.
inline bool WantsWeightsInMemory(const v1::RunSpec& spec) {
  return spec.weight_broadcast().type() == v1::WEIGHT_BROADCAST_TYPE_AUTO &&
         spec.placement() == v1::PLACEMENT_COLOCATED;
}

}  // namespace hone
