// A worker's end of its stream to the orchestrator.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "hone/v1/workers.pb.h"

namespace grpc {
class ChannelInterface;
}

namespace hone {

// One loading of a run.
struct RunKey {
  static RunKey Of(const v1::WorkerCommand& command) {
    return {command.run_id(), command.attempt()};
  }
  auto operator<=>(const RunKey&) const = default;

  std::string id;
  int64_t attempt = 0;
};

// Behind it, the lease is renewed and commands are read on threads of their own.
class WorkerLink {
 public:
  virtual ~WorkerLink() = default;

  // The next command, or nothing if none comes within `wait`, which may be zero. OutOfRange means
  // that the worker should stop, with nothing wrong. Any other error names the lost orchestrator.
  virtual absl::StatusOr<std::optional<v1::WorkerCommand>> Receive(absl::Duration wait) = 0;

  // From any thread: makes Receive give nothing now, or else the next time that it would wait.
  virtual void Wake() = 0;

  // From any thread: stamps the event with the lease epoch and the run, and sends it.
  virtual absl::Status Send(const RunKey& run, v1::WorkerEvent event) = 0;

  // Logs why the service has unloaded a run, and tells the orchestrator. The lease goes on.
  virtual absl::Status FailRun(const RunKey& run, const absl::Status& why) = 0;

  virtual int64_t lease_epoch() const = 0;
  // Without the port.
  virtual std::string orchestrator_host() const { return "127.0.0.1"; }
  // A new connection to the orchestrator, so that files do not hold heartbeats up. Null if there is
  // none to dial.
  virtual std::shared_ptr<grpc::ChannelInterface> Dial() const { return nullptr; }
};

}  // namespace hone
