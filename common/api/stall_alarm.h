// Ends a stream whose other side has stopped. A deadline would end a long, healthy one too.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

namespace hone {

// Either side of a stream may keep the other waiting this long.
inline constexpr std::chrono::seconds kStallLimit(30);

class StallAlarm {
 public:
  // Calls `on_stall` once, on a thread of its own, when `limit` passes with no Reset.
  explicit StallAlarm(std::function<void()> on_stall,
                      std::chrono::milliseconds limit = kStallLimit);

  // From now on it waits for `times` limits.
  void Reset(int times = 1) { due_ = Clock::now() + times * limit_; }

 private:
  using Clock = std::chrono::steady_clock;

  const std::chrono::milliseconds limit_;
  std::atomic<Clock::time_point> due_;
  std::jthread thread_;
};

}  // namespace hone
