// The failures of one piece of the user's code: shows each kind once, and says when to give up.
#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "hone/v1/environment.pb.h"
#include "services/orchestrator/rewards/failure_streak.h"

namespace hone {

// Threads may share one. `key` says where the code stands in the spec.
class FailureLog {
 public:
  FailureLog(FailureStreak streak, std::function<void(std::string)> warn)
      : warn_(std::move(warn)), streak_(std::move(streak)) {}

  // `cost` says what was lost.
  void Show(std::string_view key, std::string_view cost, const v1::Failure& failure);

  // Of a group or an episode. Fail returns an error once the code is taken to fail always.
  int64_t Begin();
  void Succeed(int64_t ticket);
  absl::Status Fail(int64_t ticket, std::string_view key, const v1::Failure& failure);
  void Drop(int64_t ticket);

 private:
  const std::function<void(std::string)> warn_;
  std::mutex mutex_;
  FailureStreak streak_;
  std::set<std::string> shown_;
};

}  // namespace hone
