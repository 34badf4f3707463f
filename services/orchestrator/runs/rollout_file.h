// A file of rollouts/: one JSON line for each completion.
#pragma once

#include <span>
#include <string>

#include "services/orchestrator/sampling/group.h"

namespace hone {

// Evaluations have no advantages.
std::string RolloutLines(std::span<const Group> groups, bool with_advantages);

}  // namespace hone
