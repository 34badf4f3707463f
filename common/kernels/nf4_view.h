// NF4 for kernels that take no tensors. reference/nf4.h describes the format.
#pragma once

#include <array>
#include <cstdint>

namespace hone {

inline constexpr std::array<float, 16> kNf4Levels = {
    -1.0F,         -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F,
    -0.091050036F, 0.0F,        0.0795803F,   0.1609302F,  0.2461123F,   0.33791524F,
    0.44070983F,   0.562617F,   0.72295684F,  1.0F};

// What hone quantizes with. A checkpoint may have other sizes.
inline constexpr int64_t kNf4Block = 64;
inline constexpr int64_t kNf4NestedBlock = 256;

// A block of zeros is divided by this.
inline constexpr float kNf4LeastScale = 1e-38F;

// An Nf4Weight's memory.
struct Nf4View {
  int rows = 0;
  int columns = 0;
  const uint8_t* codes = nullptr;
  int block_bits = 0;                    // a block has 2^block_bits weights
  const void* scales = nullptr;          // fp32, or bytes if there are nested levels
  const float* nested_levels = nullptr;  // [256]
  const float* nested_scales = nullptr;
  int nested_bits = 0;
  float offset = 0;
};

}  // namespace hone
