// Where calls of environment.proto are answered: a pool of Python processes, or the user's server.
#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "hone/v1/environment.pb.h"

namespace hone {

inline constexpr int kAnyWorker = -1;

// How a pool is to place a call. A server ignores it.
struct Routing {
  bool concurrent = false;  // the code is async, so a worker can take many such calls
  bool alone = false;       // nothing else runs in the worker meanwhile
  bool urgent = false;      // ahead of the calls that wait
  int worker = kAnyWorker;  // the one that holds its episode
};

// What became of a call, if it was not the host itself that broke.
struct Delivery {
  v1::Failure failure;  // has a message if there is no response
  int worker = kAnyWorker;
  bool displaced = false;  // the worker that it named is gone, and it is not known to be the cause
};

struct CodeCall {
  std::string_view method;
  std::shared_ptr<const google::protobuf::MessageLite> request;
  std::shared_ptr<google::protobuf::MessageLite> response;
  double timeout_seconds = 0;  // from when it is sent; 0 is no limit
  Routing routing;
  std::function<void(absl::StatusOr<Delivery>)> done;
};

// Whatever went wrong with the call is in `response.failure`.
template <typename Response>
struct Answer {
  Response response;
  int worker = kAnyWorker;
  bool displaced = false;
};

// Threads may share one.
class CodeHost {
 public:
  virtual ~CodeHost() = default;

  // It does not wait. `done` is called once, on another thread, unless Stop comes first. An error
  // means that the host can serve no more calls.
  template <typename Response, typename Request>
  void Call(std::string_view method, Request request, Routing routing,
            std::function<void(absl::StatusOr<Answer<Response>>)> done) {
    const auto response = std::make_shared<Response>();
    const double timeout_seconds = request.callee().timeout_seconds();
    Submit({method, std::make_shared<Request>(std::move(request)), response, timeout_seconds,
            routing, [response, done = std::move(done)](absl::StatusOr<Delivery> delivery) {
              if (!delivery.ok()) return done(delivery.status());
              if (!delivery->failure.message().empty())
                *response->mutable_failure() = delivery->failure;
              done(Answer<Response>{std::move(*response), delivery->worker, delivery->displaced});
            }});
  }

  // Once it returns no callback runs, and new calls are dropped. It may be called again.
  virtual void Stop() = 0;

 private:
  virtual void Submit(CodeCall call) = 0;
};

}  // namespace hone
