// GRPO's advantages: each reward less the mean of its group.
#pragma once

#include <vector>

#include "hone/v1/spec.pb.h"

namespace hone {

using GroupValues = std::vector<std::vector<double>>;  // [groups, completions]

// A reward that is not finite counts as unscored: it shapes no mean and gets advantage 0. A group
// whose rewards differ by no more than rounding gets exactly 0 throughout. Scaling divides by the
// sample standard deviation of the rewards in the group or in the whole batch.
GroupValues ComputeAdvantages(const GroupValues& rewards, v1::AdvantageScale scale);

// Among the completions with a group's highest reward, if that is above 0, those shorter than their
// mean get up to `strength` times their reward on top.
std::vector<double> FavourShorter(std::vector<double> rewards, const std::vector<double>& lengths,
                                  double strength);

}  // namespace hone
