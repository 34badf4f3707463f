// What a run writes to the disk, and whether there is room for it.
#pragma once

#include <string>

#include "common/spec/forecast.h"

namespace hone {

// In bytes.
struct DiskParts {
  int64_t download = 0;  // into the hub's cache
  int64_t checkpoint = 0;
  int64_t checkpoints = 0;  // the most that are there at once, as far as the spec tells
  int64_t result = 0;
  int64_t samples = 0;  // rollouts, and weights on their way to the servers

  int64_t total() const { return download + checkpoints + result + samples; }
};

// All but the download.
DiskParts PlanDisk(const RunShape& run);

// It refuses a disk with no room for the download, one checkpoint and the result. It gives a
// warning if there is none for the rest, and otherwise "".
absl::StatusOr<std::string> CheckDisk(const DiskParts& parts, const std::string& output_dir,
                                      const std::string& checkpoints_dir);

}  // namespace hone
