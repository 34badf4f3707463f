// Counter-based randomness: the same on every machine, and with no state to save.
#pragma once

#include <cstdint>

namespace hone {

// A well-mixed value for each (seed, counter), by SplitMix64's finaliser. Nest it to derive seeds.
constexpr uint64_t MixSeed(uint64_t seed, uint64_t counter) {
  constexpr auto mix = [](uint64_t z) {
    z += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  };
  return mix(mix(seed) + counter);
}

// Uniform in [0, 1).
constexpr float UniformAt(uint64_t seed, uint64_t counter) {
  return static_cast<float>(MixSeed(seed, counter) >> 40) * 0x1p-24F;
}

}  // namespace hone
