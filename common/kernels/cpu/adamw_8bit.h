// AdamW with 8-bit moments in one vectorised pass.
#pragma once

#include <cstdint>
#include <span>

#include "common/kernels/adamw_factors.h"

namespace hone::cpu {

// The levels of one sign lie evenly within each decade, and ever further apart. That gives both
// directions a formula, which is much faster than a search or a gather.
struct MomentCode {
  struct Line {
    float slope = 0;
    float offset = 1e9;
  };

  explicit MomentCode(std::span<const float, kMomentCodes> levels);

  int zero = 0;  // the byte that stands for 0
  // A byte's rank, its distance from that or for unsigned levels half its successor, has the decade
  // as its exponent. Each has a first level, and a rise for each unit of rank. The last is 1 alone.
  alignas(32) float starts[8] = {};
  alignas(32) float rises[8] = {};
  // A magnitude's distance from `zero` is the least of these: one for each decade and gap.
  Line lines[14];
  // Above this the nearest level is 1, which is only half a cell from the one before.
  float near_one = 0;
};

struct MomentBlock {
  const MomentCode& code;
  uint8_t* bytes;
  float& absmax;
};

// Updates kMomentBlock weights, and clears their gradients.
void AdamWBlock(const AdamWFactors& factors, float* weights, float* grad, const MomentBlock& first,
                const MomentBlock& second);

}  // namespace hone::cpu
