// When a pool whose calls are waiting should start another process.
#pragma once

#include <cstdint>

namespace hone {

struct PoolLoad {
  int workers = 0;  // with those that are starting
  int starting = 0;
  int busy = 0;
  int64_t waiting = 0;       // calls
  double call_seconds = 0;   // what one is expected to take
  double start_seconds = 0;  // what a worker took to import the code
  bool computing = true;     // most busy workers are using a core, and not asleep in their calls
  int cores = 1;
  int64_t worker_bytes = 0;
  int64_t available_bytes = 0;
};

// Code that sleeps, as on a network, gains from a worker for each call. Code that computes gains
// only from spare cores, and only if the backlog will outlast a worker's start.
bool ShouldGrow(const PoolLoad& load);

}  // namespace hone
