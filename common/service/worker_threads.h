// Runs a worker's services, each on a thread and a link of its own, and decides how they end.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "common/base/stopwatch.h"
#include "common/service/grpc_worker_link.h"
#include "common/service/mailbox.h"
#include "common/service/worker_main.h"

namespace hone {

// Its threads are never joined, so the process must end before it is destroyed.
class WorkerThreads {
 public:
  struct Dialling {
    Address orchestrator;
    Credentials credentials;
    v1::RegisterRequest request;  // with no role
    absl::Duration patience = kFirstRegisterWait;
  };
  struct Ending {
    absl::Status status;
    ConnectedLink* report_to = nullptr;  // set for a service's own failure
    bool lost_link = false;              // and nobody has asked the worker to stop
  };

  explicit WorkerThreads(Metrics& metrics) : metrics_(metrics) {}

  // From any thread. The first drains the worker, and the second ends it.
  void OnSignal();

  Ending Run(const std::vector<HostedService>& services, const Dialling& dialling);

 private:
  struct Slot {
    std::shared_ptr<ConnectedLink> link;  // null until it has registered
    bool draining = false;
    bool ended = false;
  };

  void Host(const HostedService& service, const Dialling& dialling, Slot& slot);

  // These run on Run's thread, which owns all that is declared after `events_`.
  void OnLinkEnd(Slot& slot, const absl::Status& status);
  // Returns how long until it has more to do.
  absl::Duration Drain();

  Metrics& metrics_;
  Mailbox<std::function<void()>> events_;

  std::vector<Slot> slots_;
  std::optional<Stopwatch> since_signal_;
  bool stopping_ = false;  // after a signal, or the clean end of a link
  std::optional<Ending> ending_;
};

}  // namespace hone
