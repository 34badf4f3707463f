#include "common/python/code_channel.h"

#include <condition_variable>
#include <mutex>
#include <set>

#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/service/server.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/impl/proto_utils.h"

namespace hone {
namespace {

using google::protobuf::MessageLite;

constexpr double kGraceSeconds = 2;
constexpr int kSecondsToConnect = 5;

auto After(double seconds) { return absl::ToChronoTime(absl::Now() + absl::Seconds(seconds)); }

class GrpcChannel : public CodeChannel {
 public:
  GrpcChannel(std::shared_ptr<grpc::ChannelInterface> channel, bool wait_for_ready)
      : stub_(std::move(channel)), wait_for_ready_(wait_for_ready) {}
  ~GrpcChannel() override { Close(); }

  void Send(const CodeCall& call, std::function<void(absl::Status)> done) override {
    const auto rpc = std::make_shared<Rpc>();
    rpc->method = absl::StrCat("/hone.v1.EnvironmentService/", call.method);
    rpc->request = call.request;
    rpc->response = call.response;
    rpc->done = std::move(done);
    rpc->context.set_wait_for_ready(wait_for_ready_);
    if (call.timeout_seconds > 0)
      rpc->context.set_deadline(After(call.timeout_seconds + kGraceSeconds));
    {
      const std::lock_guard lock(mutex_);
      if (closed_) return;
      open_.insert(rpc);
    }
    stub_.UnaryCall(&rpc->context, rpc->method, {}, rpc->request.get(), rpc->response.get(),
                    [this, rpc](const grpc::Status& status) { Finish(rpc, status); });
  }

  void Close() final {
    std::unique_lock lock(mutex_);
    closed_ = true;
    const std::set<std::shared_ptr<Rpc>> cancelled = open_;
    lock.unlock();
    for (const std::shared_ptr<Rpc>& rpc : cancelled) rpc->context.TryCancel();
    lock.lock();
    finished_.wait(lock, [this] { return open_.empty(); });
  }

 private:
  struct Rpc {
    std::string method;
    grpc::ClientContext context;
    std::shared_ptr<const MessageLite> request;
    std::shared_ptr<MessageLite> response;
    std::function<void(absl::Status)> done;
  };

  void Finish(const std::shared_ptr<Rpc>& rpc, const grpc::Status& status) {
    std::unique_lock lock(mutex_);
    const bool wanted = !closed_;
    lock.unlock();
    if (wanted)
      rpc->done({static_cast<absl::StatusCode>(status.error_code()), status.error_message()});
    rpc->done = nullptr;
    lock.lock();
    open_.erase(rpc);
    finished_.notify_all();
  }

  grpc::TemplatedGenericStub<MessageLite, MessageLite> stub_;
  const bool wait_for_ready_;
  std::mutex mutex_;
  std::condition_variable finished_;
  std::set<std::shared_ptr<Rpc>> open_;
  bool closed_ = false;
};

class ServerHost : public CodeHost {
 public:
  ServerHost(std::string address, std::unique_ptr<CodeChannel> channel)
      : address_(std::move(address)), channel_(std::move(channel)) {}

  void Stop() override { channel_->Close(); }

 private:
  void Submit(CodeCall call) override {
    channel_->Send(call, [this, call](const absl::Status& status) {
      if (status.ok()) return call.done(Delivery());
      call.done(Delivery{CallFailure(WithContext(status, "the server at " + address_), call)});
    });
  }

  const std::string address_;
  const std::unique_ptr<CodeChannel> channel_;
};

}  // namespace

std::unique_ptr<CodeChannel> CodeChannel::ToWorker(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // a later pool may reuse the address
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  return std::make_unique<GrpcChannel>(
      grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments),
      /*wait_for_ready=*/false);
}

absl::StatusOr<std::unique_ptr<CodeChannel>> CodeChannel::ToServer(const std::string& address) {
  HONE_ASSIGN_OR_RETURN(const Address parsed, ParseAddress(address, /*allow_remote=*/true));
  std::shared_ptr<grpc::ChannelInterface> channel = Dial(parsed, /*credentials=*/{});
  if (!channel->WaitForConnected(After(kSecondsToConnect))) {
    return BadInput("no gRPC server answered at ", address, " within ", kSecondsToConnect, " s");
  }
  return std::make_unique<GrpcChannel>(std::move(channel), /*wait_for_ready=*/true);
}

v1::Failure CallFailure(const absl::Status& status, const CodeCall& call) {
  v1::Failure failure;
  failure.set_timed_out(absl::IsDeadlineExceeded(status));
  failure.set_kind(failure.timed_out() ? "timeout" : absl::StatusCodeToString(status.code()));
  failure.set_message(failure.timed_out()
                          ? absl::StrCat("timed out after ", call.timeout_seconds,
                                         " s (timeout_seconds); ", status.message())
                          : absl::StrCat(status.message(), " (", failure.kind(), ")"));
  return failure;
}

absl::StatusOr<std::unique_ptr<CodeHost>> DialCodeHost(const std::string& address) {
  HONE_ASSIGN_OR_RETURN(std::unique_ptr<CodeChannel> channel, CodeChannel::ToServer(address));
  return std::make_unique<ServerHost>(address, std::move(channel));
}

}  // namespace hone
