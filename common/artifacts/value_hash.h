// The hash of trained weights in a run's proof. It detects accidents, and is no defence against an
// attacker.
//
// Each value's bits in fp32 are mixed with its tensor's name and its place there, and the results
// are summed. So ranks can hash their own shards, and a reader can hash the saved file.
#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/strings/str_format.h"
#include "common/base/random.h"

namespace hone {

// `first` is the place of the first value in the flattened tensor.
inline uint64_t HashValues(std::string_view name, int64_t first, std::span<const float> values) {
  uint64_t key = 0;
  for (const unsigned char letter : name) key = MixSeed(key, letter);
  uint64_t sum = 0;
  for (uint64_t place = first; const float value : values) {
    sum += MixSeed(key, std::rotl(place++, 32) ^ std::bit_cast<uint32_t>(value));
  }
  return sum;
}

inline std::string HashText(uint64_t hash) { return absl::StrFormat("%016x", hash); }

}  // namespace hone
