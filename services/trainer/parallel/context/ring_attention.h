// Attention over rows that are striped across a group, whose keys and values go round it.
//
// At each step a rank attends to one member's keys while the next member's arrive. All stripes hold
// the same part of every sequence, so all ranks have the same work at every step.
#pragma once

#include <memory>
#include <span>

#include "common/collectives/communicator.h"
#include "common/kernels/kernels.h"

namespace hone {

// `forest` has all members' rows, equally many of each. The plan keeps a reference to `group`.
std::unique_ptr<PackedAttention> PlanRing(std::span<const PackedSegment> forest,
                                          const Kernels& kernels, const AttentionShape& shape,
                                          Communicator& group);

}  // namespace hone
