// Tells the monitor at `heartbeat.url` of each step, on a thread of its own.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace hone {

class Pinger {
 public:
  // `warn` is called on that thread, when a request fails after one that did not.
  Pinger(std::string url, std::function<void(std::string)> warn);

  // It never waits. All that come during one request share the next.
  void Ping();

 private:
  void Serve(const std::stop_token& stop);

  const std::string url_;
  const std::function<void(std::string)> warn_;
  std::mutex mutex_;
  std::condition_variable_any wanted_;
  bool due_ = false;
  std::jthread thread_;
};

}  // namespace hone
