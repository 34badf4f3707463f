#include "common/python/growth.h"

#include <algorithm>

namespace hone {
namespace {

constexpr int64_t kSpareBytes = int64_t{512} << 20;
// Of starts under way at once: light workers start all together, and heavy ones a few at a time.
constexpr double kStartSecondsPerCore = 8;

}  // namespace

bool ShouldGrow(const PoolLoad& load) {
  if (load.workers >= load.busy + load.waiting) return false;
  if (load.available_bytes < kSpareBytes + (load.starting + 2) * load.worker_bytes) return false;
  const double backlog_seconds =
      static_cast<double>(load.waiting) * load.call_seconds / load.workers;
  if (load.computing) {
    return load.starting == 0 && load.workers < load.cores &&
           backlog_seconds > std::max(0.25, load.start_seconds);
  }
  if (load.starting * load.start_seconds >= load.cores * kStartSecondsPerCore) return false;
  // A start is paid for once, and a run has many steps.
  return backlog_seconds > std::max(0.05, load.start_seconds / 10);
}

}  // namespace hone
