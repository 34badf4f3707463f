// Runs the updates that need all of a tensor, when its gradient is sharded.
//
// Each tensor has an owner, which is sent the parts, turns the gradient into a direction, and sends
// the parts of that back. The ranks work on tensors of like size at the same time.
#pragma once

#include <functional>
#include <vector>

#include "common/collectives/communicator.h"
#include "services/trainer/optim/stretch.h"

namespace hone {

struct WholeUpdate {
  Tensor grad;                  // this rank's part, flat
  std::vector<int64_t> counts;  // the sizes of all ranks' parts
  // It overwrites the flat gradient. Only the owner has one.
  std::function<void(const Tensor& grad, const StepSettings&)> direction;
};

// The owner of the update with that index.
inline int OwnerOf(size_t index, const Communicator& shards) {
  return static_cast<int>(index % shards.size());
}

// Collective.
void RunWholeUpdates(std::span<const WholeUpdate> updates, Communicator& shards,
                     const StepSettings& settings);

}  // namespace hone
