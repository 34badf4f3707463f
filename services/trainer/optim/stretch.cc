#include "services/trainer/optim/stretch.h"

#include <ATen/Parallel.h>

#include <numeric>
#include "common/base/random.h"
#include "common/kernels/adamw_factors.h"
#include "common/kernels/layouts.h"

namespace hone {
namespace {

constexpr int64_t kCpuTileWeights = 1 << 15;
constexpr int32_t kDroppedBits = 0xffff;  // of an fp32 number, by bf16
// 2^16 over the golden ratio, whose multiples spread evenly over those bits.
constexpr int32_t kNoiseStride = 40503;

Tensor Widen(const Tensor& x) { return x.scalar_type() == at::kBFloat16 ? x.to(at::kFloat) : x; }

// Each value's noise is its place in `ramp` plus one random number. So it is uniform, and new at
// every step, at the cost of one addition. It overwrites `wide`.
void RoundAtRandom(const Tensor& wide, const Tensor& ramp, uint64_t seed, const Tensor& out) {
  const Tensor noise =
      ramp.add(static_cast<int32_t>(seed & kDroppedBits)).bitwise_and_(kDroppedBits);
  wide.view(at::kInt).add_(noise).bitwise_and_(~kDroppedBits);
  out.copy_(wide);
}

void UpdateTile(const Stretch& tile, const StepSettings& settings, const Update& update) {
  if (tile.master.scalar_type() == at::kFloat) return update(tile, settings);
  Stretch wide = tile;
  wide.master = Widen(tile.master);
  std::ranges::transform(tile.state, wide.state.begin(), Widen);
  update(wide, settings);

  // A shard may start inside what is a tile on one rank.
  const int64_t skipped = tile.first % (tile.master.is_cpu() ? kCpuTileWeights : kPieceWeights);
  const Tensor ramp =
      at::arange(skipped, skipped + tile.size(), tile.grad.options().dtype(at::kInt))
          .mul_(kNoiseStride);
  const uint64_t seed = MixSeed(MixSeed(tile.seed, settings.step), tile.first - skipped);
  RoundAtRandom(wide.master, ramp, seed, tile.master);
  tile.value.copy_(tile.master);
  for (size_t i = 0; i < tile.state.size(); ++i) {
    if (wide.state[i].is_same(tile.state[i])) continue;
    RoundAtRandom(wide.state[i], ramp, MixSeed(seed, i), tile.state[i]);
  }
}

// Gives the squared change in the weights as they are stored, or nothing if that is not wanted.
Tensor UpdateAndMeasure(const Stretch& tile, const StepSettings& settings, const Update& update) {
  const Tensor change = settings.moved.defined()
                            ? tile.master.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true)
                            : Tensor();
  UpdateTile(tile, settings, update);
  return change.defined() ? change.sub_(tile.master).dot(change) : change;
}

}  // namespace

Stretch Stretch::Part(int64_t begin, int64_t most) const {
  const int64_t end = std::min(begin + most, size());
  const auto cut = [&](const Tensor& x) {
    const int64_t block = x.numel() == size() ? 1 : kMomentBlock;
    return x.slice(0, begin / block, CeilDiv(end, block));
  };
  Stretch part = {cut(master), cut(grad), cut(value), {}, seed, first + begin};
  std::ranges::transform(state, std::back_inserter(part.state), cut);
  return part;
}

std::vector<Stretch> Stretch::Cut(int64_t length) const {
  std::vector<Stretch> parts;
  for (int64_t begin = 0; begin < size(); begin += parts.back().size()) {
    parts.push_back(Part(begin, length - (first + begin) % length));
  }
  return parts;
}

void UpdateInTiles(const Stretch& stretch, const StepSettings& settings, const Update& update) {
  if (!stretch.master.is_cpu()) {
    const Tensor squares = UpdateAndMeasure(stretch, settings, update);
    if (squares.defined()) settings.moved.add_(squares);
    return;
  }
  const int64_t skipped = stretch.first % kCpuTileWeights;
  const int64_t tiles = CeilDiv(skipped + stretch.size(), kCpuTileWeights);
  std::vector<double> moved(tiles);  // added up in order, so that the threads do not matter
  at::parallel_for(0, tiles, 1, [&](int64_t begin, int64_t end) {
    const c10::InferenceMode no_autograd;  // a thread does not inherit it
    for (int64_t i = begin; i < end; ++i) {
      const int64_t from = std::max<int64_t>(i * kCpuTileWeights - skipped, 0);
      const Tensor squares = UpdateAndMeasure(
          stretch.Part(from, (i + 1) * kCpuTileWeights - skipped - from), settings, update);
      if (squares.defined()) moved[i] = *squares.const_data_ptr<float>();
    }
  });
  if (settings.moved.defined())
    settings.moved.add_(std::accumulate(moved.begin(), moved.end(), 0.0));
}

// Weights of zero do not decay, and a rate of -1 leaves the direction in them.
void DirectionOf(const Update& update, const std::vector<Tensor>& state, at::ScalarType value_type,
                 const Tensor& grad, const StepSettings& settings) {
  const Tensor moved = at::zeros_like(grad);
  UpdateInTiles({moved, grad, moved.to(value_type), state},
                {settings.step, -1, settings.grad_scale}, update);
  grad.copy_(moved);
}

void Descend(const Stretch& tile, const Tensor& direction, double lr, double weight_decay) {
  if (weight_decay != 0) tile.master.mul_(1 - lr * weight_decay);
  tile.master.sub_(direction, lr);
  tile.value.copy_(tile.master);
  tile.grad.zero_();
}

}  // namespace hone
