// Sums the gradients of the ranks that hold the same part of the weights.
#pragma once

#include "common/collectives/communicator.h"
#include "common/model/parameters.h"

namespace hone {

// Collective, and in place. They travel in that type, and every replica is left with the same bits.
void SumOverReplicas(const Parameters& parameters, Communicator& replicas, at::ScalarType type);

}  // namespace hone
