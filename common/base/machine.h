// What this process may use of the machine.
#pragma once

#include <cstdint>
#include <filesystem>

namespace hone {

inline constexpr double kBytesPerGib = 1 << 30;

int UsableCores();

struct HostMemoryBytes {
  int64_t total = 0;
  int64_t available = 0;  // without swapping
};

// Within the limits of this process's control groups, as in a container. `root` holds /proc and
// /sys.
HostMemoryBytes ReadHostMemory(const std::filesystem::path& root = "/");

inline int64_t AvailableMemoryBytes() { return ReadHostMemory().available; }

}  // namespace hone
