// The built-in rewards for a completion's form, which are set up by `kwargs`.
#pragma once

#include "services/orchestrator/rewards/reward.h"

namespace hone {

absl::StatusOr<std::shared_ptr<const Reward>> MakeJsonReward(const v1::JsonObject& kwargs);

// DAPO's soft overlong punishment.
absl::StatusOr<std::shared_ptr<const Reward>> MakeLengthReward(const v1::JsonObject& kwargs);

}  // namespace hone
