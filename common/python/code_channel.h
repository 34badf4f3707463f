// Sends calls to one EnvironmentService, without waiting for them.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/python/code_host.h"

namespace hone {

class CodeChannel {
 public:
  // To a `unix:` address. A call fails at once if nothing listens there.
  static std::unique_ptr<CodeChannel> ToWorker(const std::string& address);
  // To HOST:PORT, which must answer now. Later, a call waits for a server that is restarting.
  static absl::StatusOr<std::unique_ptr<CodeChannel>> ToServer(const std::string& address);

  virtual ~CodeChannel() = default;

  // The deadline is a little after the call's timeout, so that the server can report that itself.
  // `done` is called on one of gRPC's threads, and `call.done` is not used.
  virtual void Send(const CodeCall& call, std::function<void(absl::Status)> done) = 0;
  // Cancels the calls, and waits for callbacks that have begun. No others follow.
  virtual void Close() = 0;
};

// For a call that ended with gRPC's `status`.
v1::Failure CallFailure(const absl::Status& status, const CodeCall& call);

// The user's own server, at HOST:PORT.
absl::StatusOr<std::unique_ptr<CodeHost>> DialCodeHost(const std::string& address);

}  // namespace hone
