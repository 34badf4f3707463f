#include "services/trainer/parallel/compression/sparse_choice.h"

#include <algorithm>
#include <cmath>

#include "common/base/random.h"

namespace hone {
namespace {

constexpr int64_t kSampleValues = 1 << 18;

// One from each of many equal stretches, or all of a short vector.
Tensor SampleMagnitudes(const JoinedVector& values) {
  const int64_t count = std::min(values.size(), kSampleValues);
  const auto stretch = static_cast<uint64_t>(values.size() / count);
  std::vector<int64_t> indexes(count);
  for (int64_t i = 0; i < count; ++i) {
    indexes[i] = i * values.size() / count + static_cast<int64_t>(MixSeed(0, i) % stretch);
  }
  return values.Read(ToDevice(indexes, values.device())).abs_();
}

Tensor IndexesAbove(const Tensor& piece, int64_t start, float threshold) {
  if (!piece.is_cpu()) return (piece.abs() > threshold).nonzero().flatten() + start;
  // Those operators take four passes, which on a CPU would be most of the exchange's work.
  std::vector<int64_t> found;
  const std::span<const float> all(piece.data_ptr<float>(), piece.numel());
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    if (std::abs(all[i]) > threshold) [[unlikely]]
      found.push_back(start + i);
  }
  return ToDevice(found, at::kCPU);
}

Tensor IndexesAbove(const JoinedVector& values, float threshold) {
  std::vector<Tensor> found;
  for (const Tensor& piece : values.pieces()) {
    found.push_back(IndexesAbove(piece, values.start(found.size()), threshold));
  }
  return at::cat(found);
}

auto Greatest(const Tensor& x, int64_t count) {
  return x.topk(count, /*dim=*/0, /*largest=*/true, /*sorted=*/false);
}

// At least `count` of the largest, or all that are not zero. A sample tells how large they are.
Tensor Candidates(const JoinedVector& values, int64_t count) {
  const Tensor sample = SampleMagnitudes(values);
  const double expected = 1.0 * sample.numel() * count / values.size();
  // Four standard deviations to spare. Only many equal values make a second try likely.
  for (auto rank = static_cast<int64_t>(expected + 4 * std::sqrt(expected)) + 8;; rank *= 4) {
    const float threshold =
        rank < sample.numel() ? std::get<0>(Greatest(sample, rank)).min().item<float>() : 0;
    Tensor found = IndexesAbove(values, threshold);
    if (found.numel() >= count || threshold == 0) return found;
  }
}

}  // namespace

Tensor LargestIndexes(const JoinedVector& values, int64_t count) {
  Tensor candidates = Candidates(values, count);
  if (candidates.numel() <= count) return candidates;
  const Tensor kept = std::get<1>(Greatest(values.Read(candidates).abs_(), count));
  return candidates.masked_select(at::zeros_like(candidates, at::kBool).index_fill_(0, kept, true));
}

// The gaps between indexes are geometric. Each is found bit by bit with products alone, which every
// machine rounds alike. A logarithm is not, and replicas must agree.
Tensor RandomIndexes(int64_t size, double probability, uint64_t seed, at::Device device) {
  std::vector<double> misses;  // the chances of a gap of at least 1, 2, 4, ...
  for (double miss = 1 - probability; miss > 0x1p-53 && size >> misses.size() > 0; miss *= miss) {
    misses.push_back(miss);
  }
  std::vector<int64_t> indexes;
  for (int64_t index = 0;; ++index) {
    const double uniform = static_cast<double>(MixSeed(seed, indexes.size()) >> 11) * 0x1p-53;
    double chance = 1;
    for (size_t bit = misses.size(); bit-- > 0;) {
      const bool longer = chance * misses[bit] > uniform;
      chance *= longer ? misses[bit] : 1;
      index += int64_t{longer} << bit;
    }
    if (index >= size) return ToDevice(indexes, device);
    indexes.push_back(index);
  }
}

}  // namespace hone
