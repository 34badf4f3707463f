// The WorkerLink of a real worker: a lease, its heartbeats, and the Work stream.
#pragma once

#include <functional>
#include <memory>

#include "common/service/address.h"
#include "common/service/credentials.h"
#include "common/service/worker_link.h"

namespace hone {

class ConnectedLink : public WorkerLink {
 public:
  // Tells the orchestrator why the worker is about to exit, and waits briefly for it to have heard.
  virtual void ReportFailure(const absl::Status& failure) = 0;

  // The run is ending and wants its weights, whether or not the service has read that yet.
  virtual bool export_requested() const = 0;
  virtual bool has_ended() const = 0;
};

// Registers and opens the stream. `on_end` is called once, on one of the link's threads, with the
// status that Receive gives from then on: the service itself may be busy for minutes.
absl::StatusOr<std::unique_ptr<ConnectedLink>> ConnectToOrchestrator(
    const Address& orchestrator, const Credentials& credentials, const v1::RegisterRequest& request,
    std::function<void(const absl::Status&)> on_end);

}  // namespace hone
