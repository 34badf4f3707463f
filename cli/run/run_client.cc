#include "cli/run/run_client.h"

#include <chrono>
#include <thread>

#include "common/service/server.h"
#include "hone/v1/runs.grpc.pb.h"

namespace hone {
namespace {

constexpr std::chrono::seconds kCancelDeadline(3);

class GrpcRunClient final : public RunClient {
 public:
  GrpcRunClient(const Address& orchestrator, const std::string& run_id,
                std::function<void(v1::Run)> on_change, std::function<void()> on_close)
      : stub_(v1::RunService::NewStub(Dial(orchestrator, {.token = AccessToken()}))),
        name_("runs/" + run_id),
        on_change_(std::move(on_change)),
        watcher_([this, on_close = std::move(on_close)](const std::stop_token& stop) {
          while (WatchUntilBroken(stop)) {
          }
          on_close();
        }) {}

  absl::Status Cancel() override {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kCancelDeadline);
    v1::CancelRunRequest request;
    request.set_name(name_);
    v1::Run run;
    const grpc::Status status = stub_->CancelRun(&context, request, &run);
    return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }

 private:
  // True if it is worth watching again: a stream also breaks when this process was suspended.
  bool WatchUntilBroken(const std::stop_token& stop) {
    grpc::ClientContext context;
    const std::stop_callback canceller(stop, [&context] { context.TryCancel(); });
    v1::WatchRunRequest request;
    request.set_name(name_);
    const auto stream = stub_->WatchRun(&context, request);
    bool answered = false;
    for (v1::Run run; stream->Read(&run); answered = true) on_change_(run);
    return !stream->Finish().ok() && answered;
  }

  const std::unique_ptr<v1::RunService::Stub> stub_;
  const std::string name_;
  const std::function<void(v1::Run)> on_change_;
  std::jthread watcher_;
};

}  // namespace

std::unique_ptr<RunClient> RunClient::Watch(const Address& orchestrator, const std::string& run_id,
                                            std::function<void(v1::Run)> on_change,
                                            std::function<void()> on_close) {
  return std::make_unique<GrpcRunClient>(orchestrator, run_id, std::move(on_change),
                                         std::move(on_close));
}

}  // namespace hone
