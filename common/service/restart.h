// A worker starts afresh by executing itself: its threads may be stuck in a kernel, and nothing
// else ends them and frees their memory. The process keeps its id, arguments and parent.
#pragma once

#include <vector>

#include "absl/status/status.h"

namespace hone {

// What each life of a process hands to the next.
struct Life {
  int restarts = 0;
  int grpc_port = 0;
  int metrics_port = 0;
  std::vector<int> inherited_descriptors;  // those that the first was started with
};

// Closes the files and reaps the children of the last life, if there was one. Call it before the
// program opens or starts any of its own.
Life BeginLife(char** argv);

// Call it on the main thread, since PR_SET_PDEATHSIG belongs to a thread. It returns only if it
// fails.
absl::Status Restart(char** argv, const Life& life);

}  // namespace hone
