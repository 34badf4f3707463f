#include "common/api/stall_alarm.h"

#include <condition_variable>
#include <mutex>

namespace hone {

StallAlarm::StallAlarm(std::function<void()> on_stall, std::chrono::milliseconds limit)
    : limit_(limit),
      due_(Clock::now() + limit),
      thread_([this, on_stall = std::move(on_stall)](const std::stop_token& stop) {
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any sleeper;
        while (Clock::now() < due_.load()) {
          sleeper.wait_until(lock, stop, due_.load(), [] { return false; });
          if (stop.stop_requested()) return;
        }
        on_stall();
      }) {}

}  // namespace hone
