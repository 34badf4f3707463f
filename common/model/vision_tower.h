// Turns an image into rows that take the place of its tokens' embeddings.
#pragma once

#include <vector>

#include "common/model/pass.h"
#include "common/model/tower_block.h"

namespace hone {

// Each `adapter` may be null.
class VisionTower {
 public:
  // It is loaded over itself with `loader.replacements`.
  absl::Status Load(const ModelConfig& config, const WeightLoader& loader);

  const Linear& linear(int64_t block, Site site) const { return blocks_[block].linear(site); }
  bool Trains(const Adapter* adapter) const;

  // [tokens, hidden].
  Tensor Forward(const PassImage& image, const Adapter* adapter) const;
  void Backward(const Tensor& grad_out, const PassImage& image, const Adapter* adapter) const;

  // Its size in tokens.
  std::array<int64_t, 2> GridOf(const PassImage& image) const;

 private:
  // Where each patch lies. Those of one token are neighbours.
  struct Geometry {
    Rotation rotation;
    // The four learned positions around it, and their shares: [patches, 4].
    Tensor corners;
    Tensor shares;
  };

  Geometry GeometryOf(const PassImage& image) const;
  Tensor Patches(const PassImage& image) const;

  VisionConfig vision_;
  Backend backend_;
  int64_t first_stage_ = 0;
  std::array<Weight, 3> patch_;  // PatchStacks
  std::vector<TowerBlock> blocks_;
};

}  // namespace hone
