#include "services/orchestrator/rl/task_feed.h"

#include "common/base/status.h"

namespace hone {
namespace {

constexpr size_t kLongRowsToName = 5;

}  // namespace

absl::StatusOr<TaskFeed::Draw> TaskFeed::Take(int64_t count) {
  Draw draw;
  while (std::ssize(draw.tasks) < count && cursor_ < visits_) {
    const int64_t row = dataset_->RowAt(cursor_++);
    if (long_rows_.contains(row)) {
      ++draw.skipped;
      continue;
    }
    absl::StatusOr<Task> task = dataset_->Get(row);
    if (task.ok()) {
      draw.tasks.push_back(*std::move(task));
      continue;
    }
    if (!IsPromptTooLong(task.status())) return task.status();
    ++draw.skipped;
    long_rows_.insert(row);
    if (std::ssize(long_rows_) == dataset_->size()) {
      return BadInput("every prompt is too long: ", task.status().message());
    }
    if (long_rows_.size() <= kLongRowsToName) {
      record_.Warn(absl::StrCat("skipping ", task.status().message()));
    } else if (long_rows_.size() == kLongRowsToName + 1) {
      record_.Warn("more prompts are longer than model.seq_len; they are counted but not named");
    }
  }
  return draw;
}

void TaskFeed::WarnOfLongRows() {
  if (long_rows_.empty()) return;
  record_.Warn(absl::StrCat("rows skipped for being longer than model.seq_len: ", long_rows_.size(),
                            ", the first at ", dataset_->Where(*long_rows_.begin())));
}

}  // namespace hone
