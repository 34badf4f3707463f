// What all the AdamW kernels share, as plain data.
#pragma once

#include <limits>

namespace hone {

// 8-bit moments are scaled in blocks of this many.
inline constexpr int kMomentBlock = 256;
inline constexpr int kMomentCodes = 256;
// What a block of zeros is divided by.
inline constexpr float kLeastAbsmax = std::numeric_limits<float>::min();

struct AdamWFactors {
  float grad_scale;
  float decay;       // lr * weight_decay
  float first_rate;  // 1 - beta1
  float second_rate;
  float step_size;          // lr over the first moment's bias correction
  float second_correction;  // the inverse root of the second's
  float epsilon;
};

}  // namespace hone
