// Masks for hwy::SetSupportedTargetsForTest: one for each instruction set that the machine has.
#pragma once

#include <hwy/targets.h>

#include <vector>

#include "tests/support/tensors.h"

namespace hone {

inline std::vector<int64_t> InstructionSets() {
  const int64_t supported = hwy::SupportedTargets();
  std::vector<int64_t> masks = {supported};
  if (!TestBackend().device.is_cpu()) return masks;
  // A lower bit is a better set, and the baseline's is the highest.
  for (const int64_t better : {HWY_AVX2 - 1, HWY_SSSE3 - 1}) {
    if ((supported & ~better) != masks.back()) masks.push_back(supported & ~better);
  }
  return masks;
}

}  // namespace hone
