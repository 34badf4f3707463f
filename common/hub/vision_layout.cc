#include "common/hub/vision_layout.h"

#include "absl/strings/str_cat.h"

namespace hone {
namespace {

std::string BlockPrefix(const VisionConfig& vision, int64_t block) {
  return block == vision.layers ? absl::StrCat(kTowerPrefix, "merger.")
                                : absl::StrCat(kTowerPrefix, "blocks.", block, ".");
}

}  // namespace

std::array<FusedModules, kSiteCount> TowerModules(const ModelConfig& config, int64_t block) {
  const VisionConfig& vision = config.vision.value();
  const auto one = [&](const char* name, int64_t rows, int64_t columns) {
    return FusedModules{{{BlockPrefix(vision, block) + name, rows}}, columns, /*bias=*/true};
  };
  std::array<FusedModules, kSiteCount> sites;
  if (block == vision.layers) {
    const int64_t merged = vision.hidden * vision.merge * vision.merge;
    sites[kGateUp] = one("linear_fc1", merged, merged);
    sites[kDown] = one("linear_fc2", config.hidden, merged);
    return sites;
  }
  sites[kQkv] = one("attn.qkv", 3 * vision.hidden, vision.hidden);
  sites[kAttentionOutput] = one("attn.proj", vision.hidden, vision.hidden);
  sites[kGateUp] = one("mlp.linear_fc1", vision.mlp, vision.hidden);
  sites[kDown] = one("mlp.linear_fc2", vision.hidden, vision.mlp);
  return sites;
}

std::vector<Stack> TowerStacks(const ModelConfig& config, int64_t block) {
  const VisionConfig& vision = config.vision.value();
  const auto vector = [&](const char* name) {
    return Stack{{{BlockPrefix(vision, block) + name, vision.hidden}}};
  };
  std::vector<Stack> stacks =
      block == vision.layers
          ? std::vector<Stack>{{}, {}, vector("norm.weight"), vector("norm.bias")}
          : std::vector<Stack>{vector("norm1.weight"), vector("norm1.bias"), vector("norm2.weight"),
                               vector("norm2.bias")};
  for (const FusedModules& fused : TowerModules(config, block)) {
    stacks.push_back(fused.Weights());
    stacks.push_back(fused.Biases());
  }
  for (Stack& stack : stacks) stack.frozen = vision.frozen;
  return stacks;
}

std::array<Stack, 3> PatchStacks(const ModelConfig& config) {
  const VisionConfig& vision = config.vision.value();
  const auto one = [&](const char* name, int64_t rows, int64_t columns) {
    return Stack{.parts = {{absl::StrCat(kTowerPrefix, name), rows}},
                 .columns = columns,
                 .frozen = vision.frozen};
  };
  Stack weight = one("patch_embed.proj.weight", vision.hidden, /*columns=*/3);
  weight.further = {vision.frames, vision.patch, vision.patch};
  return {weight, one("patch_embed.proj.bias", vision.hidden, 0),
          one("pos_embed.weight", vision.positions, vision.hidden)};
}

}  // namespace hone
