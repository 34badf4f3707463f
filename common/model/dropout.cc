#include "common/model/dropout.h"

#include "common/base/random.h"

namespace hone {

Dropout::Dropout(double rate, uint64_t seed, std::span<const uint64_t> row_keys, at::Device device)
    : rate_(rate), seed_(MixSeed(seed, 0)) {
  std::vector<int32_t> hashes;
  for (const uint64_t key : row_keys)
    hashes.push_back(static_cast<int32_t>(MixSeed(MixSeed(seed, 1), key) | 1));
  row_hashes_ = ToDevice(hashes, device).unsqueeze(1);
}

// Multiply-shift hashing: the product wraps around, and its high bits are uniform.
Tensor Dropout::Mask(uint64_t use, int64_t columns) const {
  std::vector<int32_t> hashes(columns);
  const uint64_t seed = MixSeed(seed_, use);
  for (int64_t i = 0; i < columns; ++i) hashes[i] = static_cast<int32_t>(MixSeed(seed, i));
  const auto threshold = static_cast<int32_t>(rate_ * 0x1p32 - 0x1p31);
  return row_hashes_ * ToDevice(hashes, row_hashes_.device()) >= threshold;
}

Tensor Dropout::Apply(const Tensor& x, const Tensor& mask) const {
  return at::native_dropout_backward(x, mask, 1 / (1 - rate_));
}

}  // namespace hone
