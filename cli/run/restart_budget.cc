#include "cli/run/restart_budget.h"

#include "absl/strings/str_cat.h"

namespace hone {
namespace {

constexpr int kMostInARow = 3;

}  // namespace

absl::StatusOr<std::string> RestartBudget::Spend(const std::string& service, int64_t step) {
  if (spent_ == most_) {
    return absl::ResourceExhaustedError(absl::StrCat("--max-restarts ", most_, " allows no more"));
  }
  Streak& streak = streaks_[service];
  if (step > streak.step) streak = {.step = step};
  if (streak.restarts == kMostInARow) {
    return absl::ResourceExhaustedError(
        absl::StrCat(kMostInARow, " restarts in a row brought no new step"));
  }
  ++streak.restarts;
  return absl::StrCat("restart ", ++spent_, " of ", most_);
}

}  // namespace hone
