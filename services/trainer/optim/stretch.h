// A stretch of trained weights, and how an update runs over one in bounded memory.
#pragma once

#include <functional>
#include <vector>

#include "common/kernels/matrix.h"

namespace hone {

// The most weights whose temporaries, or offloaded state, a device holds at once.
inline constexpr int64_t kPieceWeights = 1 << 22;

// Flat views of the same weights.
struct Stretch {
  Tensor master;
  Tensor grad;
  Tensor value;
  std::vector<Tensor> state;  // an entry for each weight, or for each block of 8-bit moments
  uint64_t seed = 0;          // for rounding
  int64_t first = 0;          // its place among the weights with that seed

  int64_t size() const { return master.numel(); }
  // Up to `most` weights from `begin` on, which is the start of a block.
  Stretch Part(int64_t begin, int64_t most) const;
  // Its parts between the places that are multiples of `length`, which are the same on any rank.
  std::vector<Stretch> Cut(int64_t length) const;
};

struct StepSettings {
  int64_t step = 0;  // from 1
  double lr = 0;
  double grad_scale = 1;  // what clipping multiplies the gradient by
  Tensor moved;           // if defined, a double beside the weights that gets their squared change
};

using Update = std::function<void(const Stretch&, const StepSettings&)>;

// Runs an update that treats each weight alike, and sees only fp32. Weights and state in bf16 are
// widened for it and then rounded at random, so that a change of less than their precision
// survives on average. A CPU's threads take tiles that fit their caches, so that the update's many
// operations are one pass over memory.
void UpdateInTiles(const Stretch& stretch, const StepSettings& settings, const Update& update);

// Replaces the flat `grad` with the direction that such an update moves against, decay aside.
void DirectionOf(const Update& update, const std::vector<Tensor>& state, at::ScalarType value_type,
                 const Tensor& grad, const StepSettings& settings);

// How an update ends: decays the weights, moves them against `direction`, refreshes their values,
// and clears the gradient.
void Descend(const Stretch& tile, const Tensor& direction, double lr, double weight_decay);

}  // namespace hone
