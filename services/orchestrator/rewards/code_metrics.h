// The numbers that the user's code reports besides its rewards.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include "common/base/printable.h"
#include "google/protobuf/map.h"
#include "services/orchestrator/rewards/rewards.h"

namespace hone {

// The finite ones, sorted by name. They go into every trace line, so there are limits.
inline NamedValues ReadMetrics(const google::protobuf::Map<std::string, double>& metrics) {
  constexpr size_t kMostMetrics = 64;
  constexpr size_t kLongestName = 200;
  NamedValues values;
  for (const auto& [name, value] : metrics) {
    if (std::isfinite(value) && name.size() <= kLongestName)
      values.emplace_back(Printable(name), value);
  }
  std::ranges::sort(values);
  values.resize(std::min(values.size(), kMostMetrics));
  return values;
}

}  // namespace hone
