#include "common/weights/transfer/weight_hash.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <bit>

#include "common/base/progress.h"

namespace hone {
namespace {

// SplitMix64's.
constexpr uint64_t kStride = 0x9e3779b97f4a7c15;
constexpr uint64_t kFirstFactor = 0xbf58476d1ce4e5b9;
constexpr uint64_t kSecondFactor = 0x94d049bb133111eb;

constexpr int64_t kWordBytes = 8;
constexpr int64_t kWordsPerThread = 1 << 15;

uint64_t Mix(uint64_t z) {
  z = (z ^ (z >> 30)) * kFirstFactor;
  z = (z ^ (z >> 27)) * kSecondFactor;
  return z ^ (z >> 31);
}

void Mix(Tensor& z) {
  // ATen shifts the sign in.
  const auto fold = [&](int bits) {
    z.bitwise_xor_(z.bitwise_right_shift(bits).bitwise_and_((int64_t{1} << (64 - bits)) - 1));
  };
  fold(30);
  z.mul_(std::bit_cast<int64_t>(kFirstFactor));
  fold(27);
  z.mul_(std::bit_cast<int64_t>(kSecondFactor));
  fold(31);
}

// For each tensor with words in [begin, end) of the part: those, and the key of word 0 of the part.
template <typename Visit>
void ForEachTensor(const PartLayout& layout, int64_t begin, int64_t end, const Visit& visit) {
  for (const PlacedTensor& tensor : layout.tensors) {
    const int64_t first = tensor.offset / kWordBytes;
    const int64_t from = std::max(begin, first);
    const int64_t to = std::min(end, first + tensor.padded_bytes() / kWordBytes);
    if (from >= to) continue;
    uint64_t key = 0;
    for (const unsigned char letter : tensor.name) key = Mix(key + letter);
    visit(from, to, key - first * kStride);
  }
}

uint64_t SumOfWords(const uint64_t* words, int64_t count, uint64_t key) {
  uint64_t sum = 0;
  for (int64_t i = 0; i < count; ++i, key += kStride) sum += Mix(words[i] + key);
  return sum;
}

}  // namespace

uint64_t HashPart(const PartLayout& layout, const Tensor& part) {
  if (!part.is_cpu()) return HashPartWithAten(layout, part);
  const auto* words = static_cast<const uint64_t*>(part.const_data_ptr());
  const auto add = [&](int64_t begin, int64_t end, uint64_t sum) {
    ForEachTensor(layout, begin, end, [&](int64_t from, int64_t to, uint64_t key) {
      sum += SumOfWords(words + from, to - from, key + from * kStride);
    });
    return sum;
  };
  return at::parallel_reduce(0, layout.bytes / kWordBytes, kWordsPerThread, uint64_t{0}, add,
                             std::plus<uint64_t>());
}

uint64_t HashPartWithAten(const PartLayout& layout, const Tensor& part) {
  const Tensor words = part.view(at::kLong);
  const Tensor sum = at::zeros({}, words.options());
  for (int64_t begin = 0; begin < words.numel(); begin += kBucketBytes / kWordBytes) {
    const int64_t end = std::min(begin + kBucketBytes / kWordBytes, words.numel());
    Tensor z = at::arange(begin, end, words.options());
    z.mul_(std::bit_cast<int64_t>(kStride)).add_(words.slice(0, begin, end));
    ForEachTensor(layout, begin, end, [&](int64_t from, int64_t to, uint64_t key) {
      z.slice(0, from - begin, to - begin).add_(std::bit_cast<int64_t>(key));
    });
    Mix(z);
    sum.add_(z.sum());
  }
  return std::bit_cast<uint64_t>(sum.item<int64_t>());
}

uint64_t HashImage(const WeightImage& image) {
  uint64_t hash = 0;
  for (size_t i = 0; i < image.parts.size(); ++i) {
    hash += HashPart(image.layout->parts[i], image.parts[i]);
    NoteProgress();
  }
  return hash;
}

}  // namespace hone
