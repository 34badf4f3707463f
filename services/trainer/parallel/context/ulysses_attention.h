// Attention over rows that are striped across a group, in which each rank takes all the rows of
// some heads, and hands the results back.
//
// Any number of heads will do. A KV head goes to each rank that has one of its query heads.
#pragma once

#include <memory>
#include <span>

#include "common/collectives/communicator.h"
#include "common/kernels/kernels.h"

namespace hone {

// `forest` has all members' rows, equally many of each. The plan keeps a reference to `group`. The
// log-sum-exps of its results are those of this rank's heads, for all rows.
std::unique_ptr<PackedAttention> PlanUlysses(std::span<const PackedSegment> forest,
                                             const Kernels& kernels, const AttentionShape& shape,
                                             Communicator& group);

}  // namespace hone
