#include "common/kernels/plans/delta_plan.h"

#include <algorithm>
#include <numeric>

namespace hone {
namespace {

// A place on a path from a root. Chunks are numbered as they are cut, after the starting states.
struct Cursor {
  int64_t state = 0;
  int32_t level = 0;
  std::vector<int64_t> recent;
};

}  // namespace

DeltaPlan::DeltaPlan(std::span<const PackedSegment> segments, const DeltaShape& shape)
    : starts(shape.resumes ? std::ssize(segments) : 1) {
  const int64_t zeros = segments.back().end;
  std::vector<Cursor> chunks;  // each with its whole window
  std::vector<Cursor> path;
  for (const PackedSegment& segment : segments) {
    path.resize(segment.depth);
    Cursor at = path.empty() ? Cursor{.recent = std::vector(shape.history, zeros)} : path.back();
    if (shape.resumes) {
      at.state = std::ssize(last_states);
      std::iota(at.recent.begin(), at.recent.end(), zeros + 1 + at.state * shape.history);
    }
    for (int64_t begin = segment.begin; begin < segment.end; begin += shape.chunk) {
      std::vector<int64_t>& window = chunks.emplace_back(at).recent;
      const int64_t end = std::min<int64_t>(begin + shape.chunk, segment.end);
      for (int64_t row = begin; row < end; ++row) window.push_back(row);
      at = {starts + std::ssize(chunks) - 1,
            at.level + 1,
            {window.end() - shape.history, window.end()}};
      window.resize(shape.history + shape.chunk, zeros);
    }
    last_states.push_back(at.state);
    last_rows.insert(last_rows.end(), at.recent.begin(), at.recent.end());
    path.push_back(std::move(at));
  }

  std::vector<int64_t> order(chunks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t chunk) { return chunks[chunk].level; });
  std::vector<int64_t> places(starts + chunks.size());
  std::iota(places.begin(), places.end(), 0);
  for (int64_t i = 0, first = 0; i < std::ssize(order); ++i) {
    const Cursor& chunk = chunks[order[i]];
    if (i - first == shape.wave || chunk.level != chunks[order[first]].level)
      wave_ends.push_back(first = i);
    places[starts + order[i]] = starts + i;
    sources.push_back(places[chunk.state]);
    windows.insert(windows.end(), chunk.recent.begin(), chunk.recent.end());
  }
  wave_ends.push_back(std::ssize(order));
  for (int64_t& state : last_states) state = places[state];
}

}  // namespace hone
