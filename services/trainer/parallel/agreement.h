// Small values that all members of a group come to share. Each call is collective, and waits.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "common/collectives/communicator.h"

namespace hone {

using NamedSums = std::map<std::string, double>;

int64_t MaxOver(Communicator& group, int64_t own);
inline int64_t MinOver(Communicator& group, int64_t own) { return -MaxOver(group, -own); }
// In place.
void SumOver(Communicator& group, std::span<double> values);

// These two need a group on the CPU.
std::vector<std::string> GatherTexts(Communicator& group, const std::string& own);
// The members may have different names.
NamedSums SumByName(Communicator& group, const NamedSums& own);

}  // namespace hone
