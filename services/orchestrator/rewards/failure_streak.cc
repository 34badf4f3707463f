#include "services/orchestrator/rewards/failure_streak.h"

namespace hone {

int64_t FailureStreak::Begin() {
  open_.insert(next_);
  return next_++;
}

void FailureStreak::Succeed(int64_t ticket) {
  limit_ = later_limit_;
  open_.erase(open_.begin(), open_.upper_bound(ticket));
  failed_.erase(failed_.begin(), failed_.upper_bound(ticket));
}

void FailureStreak::Fail(int64_t ticket, int64_t weight) {
  if (open_.erase(ticket) > 0) failed_[ticket] = weight;
}

bool FailureStreak::TooLong() const {
  int64_t length = 0;
  for (const auto& [ticket, weight] : failed_) {
    if (!open_.empty() && *open_.begin() < ticket) break;
    length += weight;
  }
  return length >= limit_;
}

}  // namespace hone
