#include "common/model/vision_tower.h"

#include <cmath>

#include "common/base/progress.h"
#include "common/base/status.h"
#include "common/hub/vision_layout.h"

namespace hone {
namespace {

enum PatchWeight { kMatrix, kBias, kPositions };

}  // namespace

absl::Status VisionTower::Load(const ModelConfig& config, const WeightLoader& loader) {
  vision_ = *config.vision;
  backend_ = loader.backend;
  first_stage_ = config.layers;
  HONE_ASSIGN_OR_RETURN(const std::vector<Weight> weights, loader.LoadLayer(PatchStacks(config)));
  for (size_t i = 0; i < patch_.size(); ++i) {
    if (weights[i].value.defined()) patch_[i] = weights[i];
  }
  blocks_.resize(vision_.layers + 1);
  for (int64_t block = 0; block <= vision_.layers; ++block) {
    HONE_RETURN_IF_ERROR(blocks_[block].Load(config, block, loader));
  }
  return absl::OkStatus();
}

bool VisionTower::Trains(const Adapter* adapter) const {
  for (int64_t block = 0; block < std::ssize(blocks_); ++block) {
    if (blocks_[block].trained() || (adapter != nullptr && adapter->Adapts(first_stage_ + block)))
      return true;
  }
  return std::ranges::any_of(patch_, [](const Weight& weight) { return weight.grad.defined(); });
}

std::array<int64_t, 2> VisionTower::GridOf(const PassImage& image) const {
  const int64_t side = vision_.patch * vision_.merge;
  return {image.pixels.size(1) / side, image.pixels.size(2) / side};
}

VisionTower::Geometry VisionTower::GeometryOf(const PassImage& image) const {
  const auto [rows, columns] = GridOf(image);
  const int64_t merge = vision_.merge;
  const auto side = static_cast<int64_t>(std::sqrt(vision_.positions));
  const at::TensorOptions floats = backend_.options().dtype(at::kFloat);
  const int64_t half = vision_.hidden / vision_.heads / 2;
  const Tensor frequencies = 1 / at::pow(vision_.rope_theta, at::arange(0, half, 2, floats) / half);

  std::array<Tensor, 2> angles;
  std::array<Tensor, 2> taps;
  std::array<Tensor, 2> shares;
  for (const int axis : {0, 1}) {
    const int64_t count = (axis == 0 ? rows : columns) * merge;
    const Tensor line = at::arange(count, floats);
    const Tensor place = (axis == 0 ? line.view({-1, 1, merge, 1}) : line.view({1, -1, 1, merge}))
                             .expand({rows, columns, merge, merge})
                             .reshape({-1, 1});
    angles[axis] = place * frequencies;
    const Tensor learned = place * (side - 1) / std::max<int64_t>(count - 1, 1);
    const Tensor neighbours = learned.floor() + at::arange(2, floats);
    taps[axis] = neighbours.clamp_max(side - 1).to(at::kLong);
    shares[axis] = 1 - (learned - neighbours).abs();
  }
  const Tensor both = at::cat(angles, 1);
  return {{both.cos(), both.sin()},
          (taps[0].unsqueeze(2) * side + taps[1].unsqueeze(1)).flatten(1),
          (shares[0].unsqueeze(2) * shares[1].unsqueeze(1)).flatten(1)};
}

// [patches, channels * frames * patch * patch], normalised.
Tensor VisionTower::Patches(const PassImage& image) const {
  const auto [rows, columns] = GridOf(image);
  const auto by_channel = [&](const std::array<float, 3>& values) {
    return ToDevice(std::vector(values.begin(), values.end()), backend_.device).view({3, 1, 1}) *
           255;
  };
  const Tensor pixels =
      (image.pixels.to(backend_.device) - by_channel(vision_.mean)) / by_channel(vision_.deviation);
  const int64_t merge = vision_.merge;
  return pixels.to(backend_.dtype)
      .reshape({3, 1, rows, merge, vision_.patch, columns, merge, vision_.patch})
      .permute({2, 5, 3, 6, 0, 1, 4, 7})
      .expand({-1, -1, -1, -1, -1, vision_.frames, -1, -1})
      .reshape({rows * columns * merge * merge, -1})
      .contiguous();
}

Tensor VisionTower::Forward(const PassImage& image, const Adapter* adapter) const {
  const Geometry geometry = GeometryOf(image);
  const Tensor corners = at::embedding(patch_[kPositions].value, geometry.corners);
  Tensor x =
      ((corners * geometry.shares.unsqueeze(2)).sum(1) + patch_[kBias].value).to(backend_.dtype);
  backend_.kernels->MatMul(Patches(image), patch_[kMatrix].value.flatten(1).t(), x,
                           {.accumulate = true});
  const bool keeps = Trains(adapter);
  image.inputs.clear();
  for (const TowerBlock& block : blocks_) {
    if (keeps) image.inputs.push_back(x);
    x = block.Forward(x, {geometry.rotation, adapter});
    NoteProgress();
  }
  return x;
}

void VisionTower::Backward(const Tensor& grad_out, const PassImage& image,
                           const Adapter* adapter) const {
  const Geometry geometry = GeometryOf(image);
  Tensor grad = grad_out.contiguous();
  for (size_t block = blocks_.size(); block-- > 0; image.inputs.pop_back()) {
    grad = blocks_[block].Backward(grad, image.inputs.back(), {geometry.rotation, adapter});
    NoteProgress();
  }
  if (const Tensor& sum = patch_[kMatrix].grad; sum.defined()) {
    backend_.kernels->MatMul(grad.t(), Patches(image), sum.flatten(1), {.accumulate = true});
  }
  if (const Tensor& sum = patch_[kBias].grad; sum.defined())
    sum.add_(grad.sum(0, /*keepdim=*/false, at::kFloat));
  if (const Tensor& sum = patch_[kPositions].grad; sum.defined()) {
    sum.index_add_(0, geometry.corners.flatten(),
                   (grad.unsqueeze(1) * geometry.shares.unsqueeze(2)).flatten(0, 1));
  }
}

}  // namespace hone
