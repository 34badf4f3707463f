// A thread that nobody waits for, for work that a dead peer or disk may hold up.
#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <memory>
#include <stop_token>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/service/mailbox.h"

namespace hone {

// It has its own queue on `device`. Beside a service that computes on the CPU, it uses one core.
class LooseThread {
 public:
  // It must not throw, and must own all that it uses.
  using Job = std::function<void(const std::stop_token&)>;

  explicit LooseThread(c10::Device device);
  LooseThread(const LooseThread&) = delete;
  // Returns at once. The jobs that are left still run, and are told to stop.
  ~LooseThread();

  void Post(Job job) { jobs_->Push(std::move(job)); }

 private:
  const std::shared_ptr<Mailbox<Job>> jobs_ = std::make_shared<Mailbox<Job>>();
  std::stop_source stop_;
};

// Gives any exception as a status. A broken GPU shows on the service's own thread too.
absl::Status Caught(absl::FunctionRef<absl::Status()> work);

}  // namespace hone
