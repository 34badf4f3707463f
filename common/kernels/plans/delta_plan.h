// Cuts a forest of segments into chunks, and puts those that can be solved together side by side.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/kernels/layouts.h"

namespace hone {

struct DeltaShape {
  int32_t chunk = 0;     // tokens in one
  int32_t history = 0;   // the earlier tokens that the convolution reads
  int32_t wave = 0;      // the most chunks to solve together
  bool resumes = false;  // each segment is a root, and goes on from a state of its own
};

// It indexes two tables. One has the input's rows, a row of zeros, and then each root's history if
// it resumes. The other has the starting states, or one of zeros, and then each chunk's last state.
struct DeltaPlan {
  DeltaPlan(std::span<const PackedSegment> segments, const DeltaShape& shape);

  int64_t starts = 0;
  std::vector<int64_t> wave_ends;  // in chunks; none follows another of its own wave
  std::vector<int64_t> windows;    // [chunks, history + chunk] rows, padded with the zeros
  std::vector<int64_t> sources;    // [chunks]: the state that it starts from
  // After each segment.
  std::vector<int64_t> last_states;
  std::vector<int64_t> last_rows;  // [segments, history]
};

}  // namespace hone
