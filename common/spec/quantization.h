// What `model.quantization` comes to for a given checkpoint.
#pragma once

#include "absl/status/status.h"
#include "common/hub/model_config.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// Whether the run holds its layers' matrices in NF4.
bool IsNf4(const v1::RunSpec& spec, const ModelConfig& config);

// Refuses the settings that an NF4 checkpoint cannot serve.
absl::Status CheckQuantization(const v1::RunSpec& spec, const ModelConfig& config);

}  // namespace hone
