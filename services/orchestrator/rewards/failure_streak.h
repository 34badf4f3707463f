// Tells code that always fails from code that sometimes does.
#pragma once

#include <cstdint>
#include <map>
#include <set>

namespace hone {

// Attempts count in the order that they began: failures often come back sooner than successes.
class FailureStreak {
 public:
  // The failures in a row that are too many: at the start, and after any success.
  FailureStreak(int64_t first_limit, int64_t later_limit)
      : limit_(first_limit), later_limit_(later_limit) {}

  // Each ticket is handed to one of the other three.
  int64_t Begin();
  void Succeed(int64_t ticket);
  void Fail(int64_t ticket, int64_t weight);
  void Drop(int64_t ticket) { open_.erase(ticket); }

  bool TooLong() const;

 private:
  int64_t limit_;
  int64_t later_limit_;
  int64_t next_ = 0;
  // Those since the last success.
  std::set<int64_t> open_;
  std::map<int64_t, int64_t> failed_;
};

}  // namespace hone
