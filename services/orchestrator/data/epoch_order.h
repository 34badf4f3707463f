// The order in which a run visits its rows, with no state but a cursor.
#pragma once

#include <cstdint>

namespace hone {

// Each epoch, `rows` cursors long, is its own seeded permutation of [0, rows).
int64_t ShuffledRow(int64_t cursor, int64_t rows, uint64_t seed);

}  // namespace hone
