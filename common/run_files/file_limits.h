// What both ends of FileService agree on.
#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

#include "absl/crc/crc32c.h"

namespace hone {

inline constexpr int64_t kFileChunkBytes = 1 << 20;
// Between two messages. It covers gathering a tensor from all ranks, and syncing a large file.
inline constexpr std::chrono::minutes kFileStallLimit(10);

inline uint32_t ExtendChecksum(uint32_t so_far, std::string_view data) {
  return static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t{so_far}, data));
}

}  // namespace hone
