#include "common/service/grpc_worker_link.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/base/stopwatch.h"
#include "common/service/log.h"
#include "common/service/mailbox.h"
#include "common/service/run_guard.h"
#include "common/service/server.h"
#include "hone/v1/workers.grpc.pb.h"

namespace hone {
namespace {

constexpr absl::Duration kLongestRegisterCall = absl::Seconds(10);
constexpr absl::Duration kShortestRegisterPause = absl::Milliseconds(50);
constexpr absl::Duration kLongestRegisterPause = absl::Milliseconds(500);
constexpr absl::Duration kSilentWait = absl::Seconds(2);
constexpr absl::Duration kFarewellDeadline = absl::Seconds(2);
constexpr int kLeasesToSend = 8;

void SetDeadline(grpc::ClientContext& context, absl::Duration wait) {
  context.set_deadline(absl::ToChronoTime(absl::Now() + wait));
}

class GrpcWorkerLink final : public ConnectedLink {
 public:
  GrpcWorkerLink(std::unique_ptr<v1::WorkerService::Stub> stub, Address peer,
                 Credentials credentials, v1::RegisterResponse lease,
                 std::function<void(const absl::Status&)> on_end)
      : stub_(std::move(stub)),
        peer_(std::move(peer)),
        credentials_(std::move(credentials)),
        lease_(std::move(lease)),
        on_end_(std::move(on_end)) {
    heart_ = std::jthread([this] { RenewLease(); });  // first, since it ends any wait below
    stream_ = stub_->Work(&stream_context_);
    Write({}, grpc::WriteOptions());  // names the lease; if it fails, the reader finds out why
    reader_ = std::jthread([this] { ReadCommands(); });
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
    *event.mutable_failure() = RunFailure(why);
    return Send(run, std::move(event));
  }

  absl::Status Send(const RunKey& run, v1::WorkerEvent event) override {
    event.set_run_id(run.id);
    event.set_attempt(run.attempt);
    if (Write(std::move(event), grpc::WriteOptions())) return absl::OkStatus();
    if (!ended_.WaitForNotificationWithTimeout(kFarewellDeadline)) {
      Abandon("cannot send it a message");
    }
    return end_status_;
  }

  int64_t lease_epoch() const override { return lease_.lease_epoch(); }
  std::string orchestrator_host() const override { return peer_.host; }
  std::shared_ptr<grpc::ChannelInterface> Dial() const override {
    return hone::Dial(peer_, credentials_);
  }

  WorkProgress& progress() override { return progress_; }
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
  using Clock = std::chrono::steady_clock;

  bool Write(v1::WorkerEvent event, grpc::WriteOptions options) {
    event.set_lease_epoch(lease_.lease_epoch());
    const std::lock_guard lock(write_mutex_);
    if (!writable_) return false;
    writable_ = !options.is_last_message();
    write_started_ = Clock::now();
    const bool written = stream_->Write(event, options);
    write_started_ = Clock::time_point::max();
    return written;
  }

  void ReadCommands() {
    for (v1::WorkerCommand command; stream_->Read(&command); command.Clear()) {
      if (command.has_load_run()) {
        const v1::LoadRun& load = command.load_run();
        ApplyLogSpec(load.tenants() > 1 ? v1::LogSpec() : load.spec().log());
      }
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
    const absl::Duration longest_send = kLeasesToSend * absl::Seconds(lease_.lease_seconds());
    while (!ended_.WaitForNotificationWithTimeout(interval)) {
      const grpc::Status status = Beat();
      if (status.error_code() == grpc::DEADLINE_EXCEEDED) {
        Abandon(absl::StrCat("it answered no heartbeat for ", lease_.lease_seconds(), " s"));
      } else if (!status.ok()) {
        // A heartbeat can cross the clean end of the stream, which has the last word.
        if (ended_.WaitForNotificationWithTimeout(interval)) return;
        Abandon(absl::StrCat("a heartbeat failed: ", status.error_message()));
      } else if (absl::FromChrono(Clock::now() - write_started_.load()) > longest_send) {
        Abandon(absl::StrCat("it read no message for ", absl::ToDoubleSeconds(longest_send), " s"));
      }
    }
  }

  grpc::Status Beat() {
    const WorkReport report = progress_.Report();
    v1::HeartbeatRequest request;
    request.set_lease_epoch(lease_.lease_epoch());
    request.set_phase(static_cast<v1::WorkerPhase>(report.phase));
    request.set_stalled_seconds(report.stalled_seconds);
    grpc::ClientContext context;
    SetDeadline(context, absl::Seconds(lease_.lease_seconds()));
    v1::HeartbeatResponse response;
    return stub_->Heartbeat(&context, request, &response);
  }

  // It also ends any read or write that waits.
  void Abandon(std::string_view why) {
    End(Lost(why));
    stream_context_.TryCancel();
  }

  absl::Status Lost(std::string_view why) const {
    return absl::UnavailableError(
        absl::StrCat("lost the orchestrator at ", peer_.ToString(), ": ", why));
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
  const Address peer_;
  const Credentials credentials_;
  const v1::RegisterResponse lease_;
  const std::function<void(const absl::Status&)> on_end_;
  grpc::ClientContext stream_context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::WorkerEvent, v1::WorkerCommand>> stream_;
  Mailbox<std::optional<v1::WorkerCommand>> commands_;
  WorkProgress progress_;

  std::mutex write_mutex_;
  bool writable_ = true;
  std::atomic<Clock::time_point> write_started_ = Clock::time_point::max();

  std::once_flag end_once_;
  absl::Status end_status_;  // readable once `ended_` is notified
  absl::Notification ended_;

  std::jthread reader_;
  std::jthread heart_;
};

struct Registration {
  std::unique_ptr<v1::WorkerService::Stub> stub;
  v1::RegisterResponse lease;
};

bool MayPass(grpc::StatusCode code) {
  return code == grpc::UNAVAILABLE || code == grpc::DEADLINE_EXCEEDED || code == grpc::CANCELLED;
}

// It polls, since a call that waits for the channel never learns why there is none, such as a
// certificate that is not trusted. Each try dials anew: the name may have moved, and after a
// partition TCP takes up to minutes to try an old connection again.
absl::StatusOr<Registration> Register(const Address& orchestrator, const Credentials& credentials,
                                      const v1::RegisterRequest& request, absl::Duration patience) {
  const Stopwatch watch;
  const auto waited = [&] { return absl::Seconds(watch.seconds()); };
  for (bool told = false;;) {
    Registration made = {v1::WorkerService::NewStub(Dial(orchestrator, credentials))};
    grpc::ClientContext context;
    SetDeadline(context, std::clamp(patience - waited(), absl::Seconds(1), kLongestRegisterCall));
    const grpc::Status status = made.stub->Register(&context, request, &made.lease);
    if (status.ok()) return made;
    const std::string why = absl::StrCat("cannot register with the orchestrator at ",
                                         orchestrator.ToString(), ": ", status.error_message());
    if (status.error_code() == grpc::UNAUTHENTICATED) return BadInput(why);
    // The rank's last process may still hold its lease.
    const bool taken = status.error_code() == grpc::ALREADY_EXISTS;
    if (!taken && !MayPass(status.error_code())) return absl::UnavailableError(why);
    if (waited() > patience) {
      return absl::UnavailableError(
          absl::StrCat(why, "; gave up after ", absl::ToDoubleSeconds(patience), " s"));
    }
    if (waited() > kSilentWait && !std::exchange(told, true)) {
      LogWarning(why, "; still trying",
                 taken ? "" : ". If it is running, check --tls-ca against its --tls-cert");
    }
    absl::SleepFor(std::clamp(waited() / 20, kShortestRegisterPause, kLongestRegisterPause));
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<ConnectedLink>> ConnectToOrchestrator(
    const Address& orchestrator, const Credentials& credentials, const v1::RegisterRequest& request,
    std::function<void(const absl::Status&)> on_end, absl::Duration patience) {
  HONE_ASSIGN_OR_RETURN(Registration made, Register(orchestrator, credentials, request, patience));
  LogInfo("registered with the orchestrator at ", orchestrator.ToString(), " under lease ",
          made.lease.lease_epoch());
  return std::make_unique<GrpcWorkerLink>(std::move(made.stub), orchestrator, credentials,
                                          made.lease, std::move(on_end));
}

}  // namespace hone
