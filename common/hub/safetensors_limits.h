// The start of a safetensors file: its header's length, and then the header.
#pragma once

#include <cstdint>

namespace hone {

inline constexpr int64_t kLengthBytes = 8;
inline constexpr uint64_t kMaxHeaderBytes = 25'000'000;

}  // namespace hone
