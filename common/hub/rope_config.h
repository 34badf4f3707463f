// RoPE's frequencies from a config.json, by the same fp32 operations as in transformers.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "common/hub/model_config.h"

namespace hone {

// `multimodal` is for Qwen3.5, which turns a part of each head, by three kinds of position.
absl::StatusOr<RopeConfig> ReadRopeConfig(const Json& config, int64_t head_dim,
                                          bool multimodal = false);

// What latent attention multiplies its scores by when RoPE is scaled.
absl::StatusOr<double> ReadScoreGain(const Json& config);

}  // namespace hone
