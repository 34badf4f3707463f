// The cheapest changes that would make a run fit its device.
#pragma once

#include <string>
#include <vector>

#include "common/spec/forecast.h"

namespace hone {

struct Savings {
  std::vector<std::string> overrides;  // to be made together; none if nothing is enough
  int64_t least_bytes = 0;             // with them
  std::string card;                    // the smallest that fits the run as it is, if any does

  std::string Advice() const;
};

Savings FindSavings(const RunShape& run, const TargetDevice& device);

}  // namespace hone
