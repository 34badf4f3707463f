#include "common/base/machine.h"

#include <sched.h>

#include <fstream>
#include <string>
#include <thread>

namespace hone {

int UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(std::thread::hardware_concurrency());
}

int64_t AvailableMemoryBytes() {
  std::ifstream meminfo("/proc/meminfo");
  for (std::string word; meminfo >> word && word != "MemAvailable:";) {
  }
  int64_t kibibytes = 0;
  meminfo >> kibibytes;
  return kibibytes * 1024;
}

}  // namespace hone
