#include "services/orchestrator/runs/pinger.h"

#include "absl/strings/str_cat.h"
#include "common/hub/http_client.h"

namespace hone {
namespace {

constexpr absl::Duration kDeadline = absl::Seconds(2);

}  // namespace

Pinger::Pinger(std::string url, std::function<void(std::string)> warn)
    : url_(std::move(url)),
      warn_(std::move(warn)),
      thread_(std::bind_front(&Pinger::Serve, this)) {}

void Pinger::Ping() {
  const std::lock_guard lock(mutex_);
  due_ = true;
  wanted_.notify_one();
}

void Pinger::Serve(const std::stop_token& stop) {
  HttpClient client(/*bearer_token=*/"", kDeadline);
  bool failing = false;
  std::unique_lock lock(mutex_);
  // The last step's ping still goes out, unless the monitor would only hold up the run's end.
  while (wanted_.wait(lock, stop, [this] { return due_; }) && !(failing && stop.stop_requested())) {
    due_ = false;
    lock.unlock();
    const absl::StatusOr<HttpReply> reply =
        client.Send({.url = url_, .follow_redirects = false, .deadline = kDeadline});
    const bool failed = !reply.ok() || reply->status >= 300;
    if (failed && !failing) {
      warn_(absl::StrCat("heartbeat.url cannot be pinged: ",
                         reply.ok() ? absl::StrCat("HTTP status ", reply->status)
                                    : std::string(reply.status().message())));
    }
    failing = failed;
    lock.lock();
  }
}

}  // namespace hone
