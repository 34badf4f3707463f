// Gated DeltaNet over many tokens, a chunk at a time, on any device.
//
// A segment goes on from its parent's last state, so a prompt is computed once for its group, and
// nothing passes between two trees.
#pragma once

#include "common/kernels/kernels.h"
#include "common/kernels/plans/delta_plan.h"

namespace hone {

// It is planned once, and run by every layer.
class DeltaChunks {
 public:
  struct Result {
    Tensor out;     // [tokens, value_heads, value_dim]
    Tensor states;  // DeltaPlan's table
  };

  DeltaChunks(std::span<const PackedSegment> segments, const DeltaLayout& layout, bool resumes,
              at::Device device);

  // When sampling, it leaves each segment's last state in `state`.
  Result Forward(const Tensor& input, const DeltaLayout& layout, const RecurrentState& state = {},
                 const StateSlots& slots = {}) const;
  // Writes all of `grad_input` but z's part, and adds to the gradients of the weights.
  void Backward(const Tensor& grad, const Tensor& input, const Tensor& states,
                const DeltaLayout& layout, const Tensor& grad_input) const;

 private:
  struct Wave {
    int64_t first_state = 0;
    Tensor windows;  // [chunks * (history + chunk)]
    Tensor rows;     // [chunks * chunk]
    Tensor sources;  // [chunks]
  };
  class Solved;

  int64_t starts_ = 0;
  int64_t states_ = 0;
  std::vector<Wave> waves_;
  Tensor last_states_;
  Tensor last_rows_;
};

}  // namespace hone
