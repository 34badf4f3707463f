// The hash of all the trained weights, for the run's proof.
#pragma once

#include "common/model/tensor_slice.h"
#include "services/trainer/parallel/mesh.h"

namespace hone {

// As in value_hash.h. Collective.
uint64_t HashTrained(const NamedSlices& weights, const Mesh& mesh);

}  // namespace hone
