// Attention between two members' stripes of a forest's rows, stated as a forest of its own, so that
// the kernels for packed attention compute it.
//
// A member's stripe is rows member, member + members, and so on.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/kernels/layouts.h"

namespace hone {

// Row i of the forest has that query and that key, each counted within its own stripe. A query that
// sees no key of the stripe is left out. One that sees a key sees exactly one copy of it.
struct PairedStripes {
  std::vector<int64_t> queries;  // ascending
  std::vector<int64_t> keys;
  std::vector<PackedSegment> segments;
};

// `members` divides the forest's rows. A stripe paired with itself keeps all its rows.
PairedStripes PairStripes(std::span<const PackedSegment> forest, int members, int query_member,
                          int key_member);

}  // namespace hone
