#include "services/orchestrator/sampling/task_feed.h"

#include <algorithm>

#include "common/base/status.h"

namespace hone {
namespace {

constexpr size_t kLongRowsToName = 5;

double RatioOf(const TaskSource& source) {
  const v1::EnvironmentSpec* environment = source.spec.environment;
  if (environment != nullptr && environment->has_ratio()) return environment->ratio();
  return source.dataset ? source.dataset->size() : 1;
}

}  // namespace

TaskFeed::TaskFeed(std::span<const TaskSource> sources, int64_t visits, StepRecord& record,
                   int64_t cursor)
    : visits_(visits), record_(record), cursor_(cursor) {
  for (const TaskSource& source : sources) shares_.push_back({&source, RatioOf(source)});
  for (int64_t visit = 0; visit < cursor; ++visit) ++NextShare().visits;
}

// Each source's visits are spread evenly, so every step holds the mix as exactly as it can.
TaskFeed::Share& TaskFeed::NextShare() {
  return *std::ranges::min_element(
      shares_, {}, [](const Share& share) { return (share.visits + 0.5) / share.ratio; });
}

absl::StatusOr<TaskFeed::Draw> TaskFeed::Take(int64_t count) {
  Draw draw;
  for (; std::ssize(draw.groups) < count && cursor_ < visits_; ++cursor_) {
    Share& share = NextShare();
    const int64_t visit = share.visits++;
    const Dataset* dataset = share.source->dataset.get();
    if (dataset == nullptr) {
      Group& group =
          draw.groups.emplace_back(Group{.source = share.source, .task = {.row = visit}});
      group.task.cells = Json::object();
      group.task.messages = Json::array();
      continue;
    }
    const int64_t row = dataset->RowAt(visit);
    if (share.long_rows.contains(row)) {
      ++draw.skipped;
    } else if (absl::StatusOr<Task> task = dataset->Get(row); task.ok()) {
      draw.groups.push_back({.source = share.source, .task = *std::move(task)});
    } else {
      HONE_RETURN_IF_ERROR(NoteLongRow(share, row, task.status()));
      ++draw.skipped;
    }
  }
  return draw;
}

absl::Status TaskFeed::NoteLongRow(Share& share, int64_t row, const absl::Status& why) {
  if (!IsPromptTooLong(why)) return why;
  share.long_rows.insert(row);
  if (std::ssize(share.long_rows) == share.source->dataset->size()) {
    return BadInput("every prompt is too long: ", why.message());
  }
  if (share.long_rows.size() <= kLongRowsToName) {
    record_.Warn(absl::StrCat("skipping ", why.message()));
  } else if (share.long_rows.size() == kLongRowsToName + 1) {
    record_.Warn("more prompts are longer than model.seq_len; they are counted but not named");
  }
  return absl::OkStatus();
}

void TaskFeed::WarnOfLongRows() {
  for (const Share& share : shares_) {
    if (share.long_rows.empty()) continue;
    record_.Warn(
        absl::StrCat("rows skipped for being longer than model.seq_len: ", share.long_rows.size(),
                     ", the first at ", share.source->dataset->Where(*share.long_rows.begin())));
  }
}

}  // namespace hone
