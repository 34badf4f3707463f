// What /proc says of a process and all that it has started.
#pragma once

#include <sys/types.h>

#include <cstdint>

namespace hone {

struct TreeUsage {
  bool computing = false;  // some thread is running, or would be if it had a core
  int64_t resident_bytes = 0;
};

TreeUsage MeasureTree(pid_t root);

}  // namespace hone
