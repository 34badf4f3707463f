// The other names under which checkpoints and adapters hold a model's tensors.
#pragma once

#include <string>
#include <string_view>

#include "common/hub/model_layout.h"
#include "common/hub/safetensors_header.h"

namespace hone {

// Qwen3.5's tensors have `language_model` in their names or not, by the class that saved them. This
// gives them the config's form. Each name starts with `lead`.
TensorIndex WithModelPrefix(TensorIndex index, const ModelConfig& config,
                            std::string_view lead = "");

// Whether it is one of ExpertStacks.
bool HoldsExperts(std::string_view name);

// The matrices that make up one expert of that tensor, from the top, where each is stored apart.
std::vector<std::string> ExpertMatrices(std::string_view name, int64_t expert);

// As FP8 checkpoints name them.
inline std::string ScalesName(const std::string& weight) { return weight + "_scale_inv"; }

}  // namespace hone
