// Draws tasks from one or more sources by their ratios, passing over prompts that are too long.
#pragma once

#include <cstdint>
#include <limits>
#include <set>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "services/orchestrator/sampling/group.h"
#include "services/orchestrator/sampling/step_record.h"

namespace hone {

// Which source and row come next depends on the cursor alone, so that is all a checkpoint holds.
class TaskFeed {
 public:
  static constexpr int64_t kEndless = std::numeric_limits<int64_t>::max();

  struct Draw {
    std::vector<Group> groups;  // with their source and task
    int64_t skipped = 0;
  };

  // The sources must outlive it.
  TaskFeed(std::span<const TaskSource> sources, int64_t visits, StepRecord& record,
           int64_t cursor = 0);

  // Fewer than `count` groups only when the visits run out.
  absl::StatusOr<Draw> Take(int64_t count);

  // Sums up the rows that were too long so far, if any were.
  void WarnOfLongRows();

  int64_t cursor() const { return cursor_; }

 private:
  struct Share {
    const TaskSource* source;
    double ratio;
    int64_t visits = 0;
    std::set<int64_t> long_rows;
  };

  Share& NextShare();
  absl::Status NoteLongRow(Share& share, int64_t row, const absl::Status& why);

  std::vector<Share> shares_;
  const int64_t visits_;
  StepRecord& record_;
  int64_t cursor_;
};

}  // namespace hone
