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
      : stub_(v1::RunService::NewStub(Dial(orchestrator))),
        name_("runs/" + run_id),
        watcher_([this, on_change = std::move(on_change), on_close = std::move(on_close)] {
          v1::WatchRunRequest request;
          request.set_name(name_);
          const auto stream = stub_->WatchRun(&watch_context_, request);
          for (v1::Run run; stream->Read(&run);) on_change(run);
          stream->Finish();
          on_close();
        }) {}

  ~GrpcRunClient() override { watch_context_.TryCancel(); }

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
  const std::unique_ptr<v1::RunService::Stub> stub_;
  const std::string name_;
  grpc::ClientContext watch_context_;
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
