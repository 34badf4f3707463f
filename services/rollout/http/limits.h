// What a request may ask for. docs/serving.md states these, and api_port.h has the engine's own.
#pragma once

#include <cstddef>
#include <cstdint>

namespace hone {

inline constexpr size_t kMostBodyBytes = 4 << 20;
inline constexpr size_t kMostMessages = 4096;
inline constexpr size_t kMostSystemCopies = 128 << 20;  // system messages times their bytes
inline constexpr size_t kMostTools = 128;
inline constexpr size_t kMostChoices = 128;  // `n` times the number of prompts
inline constexpr size_t kMostStops = 16;
inline constexpr size_t kMostStopBytes = 256;
inline constexpr size_t kMostStopTokens = 256;
inline constexpr int64_t kMostLogProbs = 1 << 22;  // in one response
// Besides those of the open requests: idle ones, and ones that are being refused.
inline constexpr int kSpareConnections = 256;

}  // namespace hone
