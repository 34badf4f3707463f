// RoPE's frequencies from a config.json, by the same fp32 operations as in transformers.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "common/hub/model_config.h"

namespace hone {

absl::StatusOr<RopeConfig> ReadRopeConfig(const Json& config, int64_t head_dim);

}  // namespace hone
