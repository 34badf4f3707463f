// Walks a dataset for a number of visits, passing over prompts that are too long.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "services/orchestrator/data/dataset.h"
#include "services/orchestrator/rl/run_record.h"

namespace hone {

class TaskFeed {
 public:
  static constexpr int64_t kEndless = std::numeric_limits<int64_t>::max();

  struct Draw {
    std::vector<Task> tasks;
    int64_t skipped = 0;
  };

  TaskFeed(std::shared_ptr<const Dataset> dataset, int64_t visits, RunRecord& record,
           int64_t cursor = 0)
      : dataset_(std::move(dataset)), visits_(visits), record_(record), cursor_(cursor) {}

  // Fewer than `count` tasks only when the visits run out.
  absl::StatusOr<Draw> Take(int64_t count);

  // Sums up the rows that were too long so far, if any were.
  void WarnOfLongRows();

  int64_t cursor() const { return cursor_; }

 private:
  const std::shared_ptr<const Dataset> dataset_;
  const int64_t visits_;
  RunRecord& record_;
  int64_t cursor_;
  std::set<int64_t> long_rows_;
};

}  // namespace hone
