#include "cli/run/run_client.h"

#include <chrono>
#include <thread>

#include "absl/synchronization/notification.h"
#include "common/service/server.h"
#include "hone/v1/runs.grpc.pb.h"

namespace hone {
namespace {

constexpr std::chrono::seconds kCallDeadline(2);
constexpr absl::Duration kProbeInterval = absl::Seconds(1);
// More than one, since a call also runs out of time when this process is suspended.
constexpr int kSilentProbes = 3;

class GrpcRunClient final : public RunClient {
 public:
  GrpcRunClient(const Address& orchestrator, const std::string& run_id,
                std::optional<int64_t> after_step, RunListener listener)
      : stub_(v1::RunService::NewStub(Dial(orchestrator, {.token = AccessToken()}))),
        name_("runs/" + run_id),
        listener_(std::move(listener)),
        watcher_([this, after_step](const std::stop_token& stop) {
          bool broken = WatchUntilBroken(after_step, stop);
          while (broken) broken = WatchUntilBroken(std::nullopt, stop);
          listener_.on_close();
        }),
        prober_([this](const std::stop_token& stop) { ProbeUntilSilent(stop); }) {}

  absl::Status Cancel() override {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kCallDeadline);
    v1::CancelRunRequest request;
    request.set_name(name_);
    v1::Run run;
    const grpc::Status status = stub_->CancelRun(&context, request, &run);
    return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }

 private:
  // True if it is worth watching again: a stream also breaks when this process was suspended.
  bool WatchUntilBroken(std::optional<int64_t> after_step, const std::stop_token& stop) {
    grpc::ClientContext context;
    const std::stop_callback canceller(stop, [&context] { context.TryCancel(); });
    v1::WatchRunRequest request;
    request.set_name(name_);
    if (after_step) request.set_after_step(*after_step);
    const auto stream = stub_->WatchRun(&context, request);
    bool answered = false;
    for (v1::Run run; stream->Read(&run); answered = true) listener_.on_change(run);
    return !stream->Finish().ok() && answered;
  }

  bool Answers(const std::stop_token& stop) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kCallDeadline);
    const std::stop_callback canceller(stop, [&context] { context.TryCancel(); });
    v1::GetRunRequest request;
    request.set_name(name_);
    v1::Run run;
    return stub_->GetRun(&context, request, &run).ok();
  }

  // A stream cannot tell a long step from a frozen orchestrator.
  void ProbeUntilSilent(const std::stop_token& stop) {
    absl::Notification stopped;
    const std::stop_callback waker(stop, [&stopped] { stopped.Notify(); });
    for (int silent = 0; silent < kSilentProbes; silent = Answers(stop) ? 0 : silent + 1) {
      if (stopped.WaitForNotificationWithTimeout(kProbeInterval)) return;
    }
    listener_.on_silence();
  }

  const std::unique_ptr<v1::RunService::Stub> stub_;
  const std::string name_;
  const RunListener listener_;
  std::jthread watcher_;
  std::jthread prober_;
};

}  // namespace

std::unique_ptr<RunClient> RunClient::Watch(const Address& orchestrator, const std::string& run_id,
                                            std::optional<int64_t> after_step,
                                            RunListener listener) {
  return std::make_unique<GrpcRunClient>(orchestrator, run_id, after_step, std::move(listener));
}

}  // namespace hone
