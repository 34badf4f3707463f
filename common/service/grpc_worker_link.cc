#include "common/service/grpc_worker_link.h"

#include <atomic>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/service/log.h"
#include "common/service/mailbox.h"
#include "common/service/server.h"
#include "hone/v1/workers.grpc.pb.h"

namespace hone {
namespace {

constexpr absl::Duration kRegisterDeadline = absl::Seconds(60);
constexpr absl::Duration kRegisterPoll = absl::Milliseconds(50);
constexpr absl::Duration kSilentWait = absl::Seconds(2);
constexpr absl::Duration kFarewellDeadline = absl::Seconds(2);

void SetDeadline(grpc::ClientContext& context, absl::Duration wait) {
  context.set_deadline(absl::ToChronoTime(absl::Now() + wait));
}

class GrpcWorkerLink final : public ConnectedLink {
 public:
  GrpcWorkerLink(std::unique_ptr<v1::WorkerService::Stub> stub, std::string peer,
                 v1::RegisterResponse lease, std::function<void(const absl::Status&)> on_end)
      : stub_(std::move(stub)),
        peer_(std::move(peer)),
        lease_(std::move(lease)),
        on_end_(std::move(on_end)),
        stream_(stub_->Work(&stream_context_)) {
    Write({}, grpc::WriteOptions());  // names the lease; if it fails, the reader finds out why
    reader_ = std::jthread([this] { ReadCommands(); });
    heart_ = std::jthread([this] { RenewLease(); });
  }

  ~GrpcWorkerLink() override { stream_context_.TryCancel(); }

  absl::StatusOr<std::optional<v1::WorkerCommand>> Receive(absl::Duration wait) override {
    if (ended_.HasBeenNotified()) return end_status_;
    std::optional<v1::WorkerCommand> command = commands_.Pop(wait).value_or(std::nullopt);
    if (ended_.HasBeenNotified()) return end_status_;
    return command;
  }

  void Wake() override { commands_.Push(std::nullopt); }

  absl::Status FailRun(const RunKey& run, const absl::Status& why) override {
    LogError("run ", run.id, ": ", why.message());
    v1::WorkerEvent event;
    v1::WorkerFailure& failure = *event.mutable_failure();
    failure.set_message(why.message());
    failure.set_bad_input(IsBadInput(why));
    failure.set_run_only(true);
    failure.set_transient(absl::IsDataLoss(why) || absl::IsUnavailable(why));
    return Send(run, std::move(event));
  }

  absl::Status Send(const RunKey& run, v1::WorkerEvent event) override {
    event.set_run_id(run.id);
    event.set_attempt(run.attempt);
    if (Write(std::move(event), grpc::WriteOptions())) return absl::OkStatus();
    if (ended_.WaitForNotificationWithTimeout(kFarewellDeadline)) return end_status_;
    return Lost("cannot send it a message");
  }

  int64_t lease_epoch() const override { return lease_.lease_epoch(); }

  bool export_requested() const override { return export_requested_; }
  bool has_ended() const override { return ended_.HasBeenNotified(); }

  void ReportFailure(const absl::Status& failure) override {
    v1::WorkerEvent event;
    event.mutable_failure()->set_message(failure.message());
    event.mutable_failure()->set_bad_input(IsBadInput(failure));
    if (Write(std::move(event), grpc::WriteOptions().set_last_message())) {
      ended_.WaitForNotificationWithTimeout(kFarewellDeadline);
    }
  }

 private:
  bool Write(v1::WorkerEvent event, grpc::WriteOptions options) {
    event.set_lease_epoch(lease_.lease_epoch());
    const std::lock_guard lock(write_mutex_);
    if (!writable_) return false;
    writable_ = !options.is_last_message();
    return stream_->Write(event, options);
  }

  void ReadCommands() {
    for (v1::WorkerCommand command; stream_->Read(&command); command.Clear()) {
      if (command.has_load_run()) ApplyLogSpec(command.load_run().spec().log());
      if (command.has_export_result()) export_requested_ = true;
      commands_.Push(std::move(command));
    }
    {
      const std::lock_guard lock(write_mutex_);
      writable_ = false;
    }
    const grpc::Status status = stream_->Finish();
    End(status.ok() ? absl::OutOfRangeError("the orchestrator has no more work")
                    : Lost(status.error_message()));
  }

  void RenewLease() {
    const absl::Duration interval = absl::Seconds(lease_.heartbeat_interval_seconds());
    v1::HeartbeatRequest request;
    request.set_lease_epoch(lease_.lease_epoch());
    while (!ended_.WaitForNotificationWithTimeout(interval)) {
      grpc::ClientContext context;
      SetDeadline(context, absl::Seconds(lease_.lease_seconds()));
      v1::HeartbeatResponse response;
      const grpc::Status status = stub_->Heartbeat(&context, request, &response);
      // A heartbeat can cross the clean end of the stream, which has the last word.
      if (!status.ok() && !ended_.WaitForNotificationWithTimeout(interval)) {
        End(Lost(absl::StrCat("a heartbeat failed: ", status.error_message())));
        stream_context_.TryCancel();
      }
    }
  }

  absl::Status Lost(std::string_view why) const {
    return absl::UnavailableError(absl::StrCat("lost the orchestrator at ", peer_, ": ", why));
  }

  void End(const absl::Status& status) {
    std::call_once(end_once_, [&] {
      end_status_ = status;
      ended_.Notify();
      Wake();
      on_end_(status);
    });
  }

  const std::unique_ptr<v1::WorkerService::Stub> stub_;
  const std::string peer_;
  const v1::RegisterResponse lease_;
  const std::function<void(const absl::Status&)> on_end_;
  grpc::ClientContext stream_context_;
  const std::unique_ptr<grpc::ClientReaderWriter<v1::WorkerEvent, v1::WorkerCommand>> stream_;
  Mailbox<std::optional<v1::WorkerCommand>> commands_;
  std::atomic<bool> export_requested_ = false;

  std::mutex write_mutex_;
  bool writable_ = true;

  std::once_flag end_once_;
  absl::Status end_status_;  // readable once `ended_` is notified
  absl::Notification ended_;

  std::jthread reader_;
  std::jthread heart_;
};

// A worker may start first. It polls, since a call that waits for the channel never learns why
// there is none, such as a certificate that is not trusted.
absl::StatusOr<v1::RegisterResponse> Register(
    const std::shared_ptr<grpc::ChannelInterface>& channel, const std::string& peer,
    const v1::RegisterRequest& request) {
  const absl::Time start = absl::Now();
  for (bool told = false;; absl::SleepFor(kRegisterPoll)) {
    grpc::ClientContext context;
    SetDeadline(context, kRegisterDeadline);
    v1::RegisterResponse lease;
    const grpc::Status status =
        v1::WorkerService::NewStub(channel)->Register(&context, request, &lease);
    if (status.ok()) return lease;
    const std::string why = absl::StrCat("cannot register with the orchestrator at ", peer, ": ",
                                         status.error_message());
    if (status.error_code() == grpc::UNAUTHENTICATED) return BadInput(why);
    const absl::Duration waited = absl::Now() - start;
    if (status.error_code() != grpc::UNAVAILABLE || waited > kRegisterDeadline) {
      return absl::UnavailableError(why);
    }
    if (waited > kSilentWait && !std::exchange(told, true)) {
      LogWarning(why, "; still trying. If it is running, check --tls-ca against its --tls-cert");
    }
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<ConnectedLink>> ConnectToOrchestrator(
    const Address& orchestrator, const Credentials& credentials, const v1::RegisterRequest& request,
    std::function<void(const absl::Status&)> on_end) {
  const std::shared_ptr<grpc::ChannelInterface> channel = Dial(orchestrator, credentials);
  HONE_ASSIGN_OR_RETURN(const v1::RegisterResponse lease,
                        Register(channel, orchestrator.ToString(), request));
  LogInfo("registered with the orchestrator at ", orchestrator.ToString(), " under lease ",
          lease.lease_epoch());
  return std::make_unique<GrpcWorkerLink>(v1::WorkerService::NewStub(channel),
                                          orchestrator.ToString(), lease, std::move(on_end));
}

}  // namespace hone
