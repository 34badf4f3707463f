// AdamW with 8-bit moments in one vectorised pass.
#pragma once

#include <cstdint>

#include "common/kernels/adamw_factors.h"

namespace hone::cpu {

// The levels of one sign lie evenly within each decade, and ever further apart. A magnitude's place
// among them is thus the least of a few straight lines, which is much faster than a search.
struct MomentCode {
  struct Line {
    float slope = 0;
    float offset = 1e9;
  };
  static constexpr int kLines = 14;  // a decade's, and the gap below it

  explicit MomentCode(const float* all_levels);

  float levels[kMomentCodes];
  int zero = 0;  // the byte that stands for 0
  Line lines[kLines];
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
