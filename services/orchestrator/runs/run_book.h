// An orchestrator's runs, as the public API sees them. Thread-safe.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "hone/v1/spec.pb.h"
#include "services/orchestrator/runs/run_status.h"

namespace hone {

struct BookedRun {
  int64_t number = 0;  // larger for a later submission
  std::shared_ptr<const RunStatus> status;
  std::filesystem::path folder;  // it does not exist until the run has started
};

// Ids here lack the `runs/`.
class RunBook {
 public:
  virtual ~RunBook() = default;

  // Takes a resolved spec whose revision is pinned, and sets its `name` and `output_dir`. Either id
  // may be empty. A known `request_id` gives its run. A run id in use is AlreadyExists, and a full
  // queue ResourceExhausted.
  virtual absl::StatusOr<BookedRun> Submit(v1::RunSpec spec, const std::string& run_id,
                                           const std::string& request_id) = 0;
  // These two give NotFound.
  virtual absl::StatusOr<BookedRun> Find(const std::string& run_id) = 0;
  virtual absl::StatusOr<BookedRun> FindRequest(const std::string& request_id) = 0;
  // The newest `count` of those with a number below `before`, newest first.
  virtual absl::StatusOr<std::vector<BookedRun>> List(int64_t before, int64_t count) = 0;
  // The wish is on the disk when it returns.
  virtual absl::StatusOr<BookedRun> Cancel(const std::string& run_id) = 0;
};

}  // namespace hone
