// A queue between threads, whose reader sleeps until there is something to read.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>

#include "absl/time/time.h"

namespace hone {

template <typename T>
class Mailbox {
 public:
  void Push(T item) {
    const std::lock_guard lock(mutex_);
    items_.push_back(std::move(item));
    arrived_.notify_one();
  }

  // Nothing if no item comes within `wait`, which may be zero or infinite.
  std::optional<T> Pop(absl::Duration wait) {
    std::unique_lock lock(mutex_);
    const auto ready = [this] { return !items_.empty(); };
    if (wait == absl::InfiniteDuration()) {
      arrived_.wait(lock, ready);
    } else if (wait > absl::ZeroDuration()) {
      arrived_.wait_for(lock, absl::ToChronoNanoseconds(wait), ready);
    }
    if (items_.empty()) return std::nullopt;
    std::optional<T> item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<T> items_;
};

}  // namespace hone
