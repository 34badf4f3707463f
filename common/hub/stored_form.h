// How a quantized checkpoint stores its matrices, from its `quantization_config`.
#pragma once

#include "common/base/json.h"
#include "common/hub/model_config.h"

namespace hone {

// Sets `nf4` or `fp8_block`, and refuses any other form.
absl::Status ReadStoredForm(const Json& quantization, ModelConfig& config);

}  // namespace hone
