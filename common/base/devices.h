// The GPUs that a process can be given, and who else a launcher has put on its device. Nothing here
// starts CUDA, which would fix what the process sees.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace hone {

inline constexpr int kMostRanks = 2048;
inline constexpr char kVisibleGpusVariable[] = "CUDA_VISIBLE_DEVICES";
inline constexpr char kDeviceSharersVariable[] = "HONE_DEVICE_SHARERS";

// Each as that variable would name it. `visible` is its value, or null if it is not set.
std::vector<std::string> VisibleGpus(const char* visible);

// The processes on one GPU, or on the machine's CPUs.
struct DeviceSharers {
  // With this one among them. Nothing unless `hone run` started it.
  static std::optional<DeviceSharers> OfThisProcess();
  std::string ToString() const;
  auto operator<=>(const DeviceSharers&) const = default;

  int trainers = 0;
  int servers = 0;
};

}  // namespace hone
