// The tensors of a vision tower.
#pragma once

#include "common/hub/model_layout.h"

namespace hone {

// Of a block, or of the merger that follows the last. kGateUp is an MLP's first product.
std::array<FusedModules, kSiteCount> TowerModules(const ModelConfig& config, int64_t block);

// The weight and bias of each of its two norms, and then each site's weights and biases.
inline constexpr int kTowerNormStacks = 4;
std::vector<Stack> TowerStacks(const ModelConfig& config, int64_t block);

// The patches' weight and bias, and the learned positions.
std::array<Stack, 3> PatchStacks(const ModelConfig& config);

}  // namespace hone
