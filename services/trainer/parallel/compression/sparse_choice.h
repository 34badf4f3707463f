// Which values of a gradient are sent. Both choices are ascending int64 indexes.
#pragma once

#include "services/trainer/parallel/compression/joined_vector.h"

namespace hone {

// The `count` largest magnitudes, exactly. Zeros are left out, so there may be fewer. No value is
// NaN. It reads the vector about once, and ranks little more than `count` values.
Tensor LargestIndexes(const JoinedVector& values, int64_t count);

// Each index below `size`, with that probability. The same on every machine.
Tensor RandomIndexes(int64_t size, double probability, uint64_t seed, at::Device device);

}  // namespace hone
