// The linear modules of a layer under their Hugging Face names, and which of them are fused.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "common/hub/model_config.h"
#include "common/model/parameters.h"

namespace hone {

enum Site { kQkv, kAttentionOutput, kGateUp, kDown, kSiteCount };

// Modules that read the same input, and so share one product.
struct FusedModules {
  std::vector<NamedRows> modules;
  int64_t columns = 0;
  bool bias = false;

  Stack Weights() const;
  Stack Biases() const;
};

std::string LayerPrefix(int64_t layer);

std::array<FusedModules, kSiteCount> LayerModules(const ModelConfig& config, int64_t layer);

}  // namespace hone
