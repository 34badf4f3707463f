#include "common/base/machine.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_split.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

// The number after `key`, or 0.
int64_t NumberIn(const fs::path& file, std::string_view key) {
  std::ifstream words(file);
  for (std::string word; words >> word && word != key;) {
  }
  int64_t number = 0;
  words >> number;
  return number;
}

// How each version of control groups names things.
struct ControlFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  std::string statistic_prefix;
};

// A container may be told its group's path on the host, and see only that group, at the top.
void ApplyLimits(const fs::path& root, const ControlFiles& files, fs::path group,
                 HostMemoryBytes& memory) {
  for (;; group = group.parent_path()) {
    const fs::path folder = root / files.mount / group;
    if (int64_t limit = 0; std::ifstream(folder / files.limit) >> limit && limit < memory.total) {
      int64_t used = 0;
      std::ifstream(folder / files.usage) >> used;
      for (const char* cache : {"active_file", "inactive_file"}) {
        used -= NumberIn(folder / "memory.stat", files.statistic_prefix + cache);
      }
      memory = {limit, std::clamp<int64_t>(limit - used, 0, memory.available)};
    }
    if (group.empty()) return;
  }
}

}  // namespace

int UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(std::thread::hardware_concurrency());
}

HostMemoryBytes ReadHostMemory(const fs::path& root) {
  const fs::path meminfo = root / "proc/meminfo";
  HostMemoryBytes memory = {NumberIn(meminfo, "MemTotal:") << 10, NumberIn(meminfo, "MemAvailable:")
                                                                      << 10};
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() < 3) continue;
    const fs::path group = fs::path(parts[2]).relative_path();
    if (parts[1].empty()) {
      ApplyLimits(root, {"sys/fs/cgroup", "memory.max", "memory.current", ""}, group, memory);
    } else if (parts[1] == "memory") {
      ApplyLimits(
          root,
          {"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
          group, memory);
    }
  }
  return memory;
}

}  // namespace hone
