#include "services/orchestrator/data/epoch_order.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "common/base/random.h"

namespace hone {

// A Feistel network permutes a power of four that covers the rows, and is applied again until it
// lands on one. That takes constant time and memory, for a file of any size.
int64_t ShuffledRow(int64_t cursor, int64_t rows, uint64_t seed) {
  constexpr int kRounds = 8;
  constexpr int kFewestHalfBits = 3;  // narrower halves mix poorly
  const auto count = static_cast<uint64_t>(rows);
  const int half = std::max(kFewestHalfBits, (static_cast<int>(std::bit_width(count - 1)) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  const uint64_t key = MixSeed(seed, cursor / rows);

  uint64_t row = cursor % rows;
  do {
    uint64_t left = row >> half;
    uint64_t right = row & mask;
    for (int round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (MixSeed(MixSeed(key, round), right) & mask));
    }
    row = left << half | right;
  } while (row >= count);
  return static_cast<int64_t>(row);
}

}  // namespace hone
