#include "services/orchestrator/rewards/failure_log.h"

#include "absl/strings/str_cat.h"
#include "common/base/printable.h"

namespace hone {
namespace {

constexpr size_t kMostKinds = 8;
constexpr size_t kLongestMessage = 16'384;
constexpr int kTimeoutWeight = 3;  // they are slow to come by

std::string Shown(const v1::Failure& failure) {
  return Printable(std::string_view(failure.message()).substr(0, kLongestMessage));
}

}  // namespace

void FailureLog::Show(std::string_view key, std::string_view cost, const v1::Failure& failure) {
  {
    const std::lock_guard lock(mutex_);
    if (shown_.size() >= kMostKinds || !shown_.insert(failure.kind()).second) return;
  }
  warn_(absl::StrCat(key, " failed, ", cost, ". This is shown once:\n", Shown(failure)));
}

int64_t FailureLog::Begin() {
  const std::lock_guard lock(mutex_);
  return streak_.Begin();
}

void FailureLog::Succeed(int64_t ticket) {
  const std::lock_guard lock(mutex_);
  streak_.Succeed(ticket);
}

absl::Status FailureLog::Fail(int64_t ticket, std::string_view key, const v1::Failure& failure) {
  const std::lock_guard lock(mutex_);
  streak_.Fail(ticket, failure.timed_out() ? kTimeoutWeight : 1);
  if (!streak_.TooLong()) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat(key, " fails every time:\n", Shown(failure)));
}

void FailureLog::Drop(int64_t ticket) {
  const std::lock_guard lock(mutex_);
  streak_.Drop(ticket);
}

}  // namespace hone
