// The WorkerLink of a real worker: a lease, its heartbeats, and the Work stream.
#pragma once

#include <functional>
#include <memory>

#include "common/base/progress.h"
#include "common/service/address.h"
#include "common/service/credentials.h"
#include "common/service/worker_link.h"

namespace hone {

// How long a worker that has just started waits for its orchestrator to appear.
inline constexpr absl::Duration kFirstRegisterWait = absl::Seconds(60);

class ConnectedLink : public WorkerLink {
 public:
  // Tells the orchestrator why the worker is about to exit, and waits briefly for it to have heard.
  virtual void ReportFailure(const absl::Status& failure) = 0;

  // What the heartbeats report.
  virtual WorkProgress& progress() = 0;
  virtual bool has_ended() const = 0;
};

// Registers within `patience`, and opens the stream. `on_end` is called once, on any thread, with
// the status that Receive gives from then on: the service itself may be busy for minutes.
absl::StatusOr<std::unique_ptr<ConnectedLink>> ConnectToOrchestrator(
    const Address& orchestrator, const Credentials& credentials, const v1::RegisterRequest& request,
    std::function<void(const absl::Status&)> on_end, absl::Duration patience = kFirstRegisterWait);

}  // namespace hone
