#include "services/trainer/parallel/context/stripes.h"

namespace hone {
namespace {

// For each key of the stripe, the first row of the forest after it that does not see it.
std::vector<int32_t> VisibleEnds(std::span<const PackedSegment> forest, int members, int member) {
  std::vector<int32_t> ends;
  for (const PackedSegment& segment : forest) {
    ends.resize(CeilDiv(segment.end - member, members), segment.subtree_end);
  }
  return ends;
}

// Neighbours whose subtrees end together are one segment.
std::vector<PackedSegment> SegmentsOf(std::span<const int32_t> subtree_ends) {
  std::vector<PackedSegment> segments;
  std::vector<int32_t> above;
  for (int32_t row = 0; row < std::ssize(subtree_ends); ++row) {
    if (row > 0 && subtree_ends[row] == subtree_ends[row - 1]) {
      ++segments.back().end;
      continue;
    }
    while (!above.empty() && above.back() <= row) above.pop_back();
    segments.push_back({row, row + 1, subtree_ends[row], static_cast<int32_t>(above.size())});
    above.push_back(subtree_ends[row]);
  }
  return segments;
}

}  // namespace

// One key lies between each query and the next, and becomes that next one's own key. At the start
// of a branch the query may not see it, and then no later one does. Such a query takes a copy of
// the last key that it does see, and stands in for that key's row from there on.
PairedStripes PairStripes(std::span<const PackedSegment> forest, int members, int query_member,
                          int key_member) {
  const std::vector<int32_t> visible_ends = VisibleEnds(forest, members, key_member);
  PairedStripes paired;
  std::vector<int32_t> subtree_ends;
  std::vector<size_t> path;  // the paired rows whose keys the current query sees
  const auto leave = [&] {
    subtree_ends[path.back()] = static_cast<int32_t>(subtree_ends.size());
    path.pop_back();
  };
  for (int64_t query = 0; query < std::ssize(visible_ends); ++query) {
    const auto sees = [&](int64_t key) {
      return key >= 0 && query * members + query_member < visible_ends[key];
    };
    while (!path.empty() && !sees(paired.keys[path.back()])) leave();
    int64_t key = key_member > query_member ? query - 1 : query;
    if (!sees(key)) {
      if (path.empty()) continue;
      key = paired.keys[path.back()];
      leave();
    }
    path.push_back(subtree_ends.size());
    subtree_ends.push_back(0);
    paired.queries.push_back(query);
    paired.keys.push_back(key);
  }
  while (!path.empty()) leave();
  paired.segments = SegmentsOf(subtree_ends);
  return paired;
}

}  // namespace hone
