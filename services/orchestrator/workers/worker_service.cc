#include "services/orchestrator/workers/worker_service.h"

#include <deque>
#include <mutex>
#include <optional>

#include "common/service/grpc_status.h"
#include "hone/v1/workers.grpc.pb.h"

namespace hone {
namespace {

// One worker's stream. Commands queue here, so a slow worker holds up nobody else.
class WorkStream final : public grpc::ServerBidiReactor<v1::WorkerEvent, v1::WorkerCommand>,
                         public CommandStream {
 public:
  static WorkStream* Start(WorkerPool& pool) {
    const auto stream = std::make_shared<WorkStream>(pool);
    stream->self_ = stream;
    stream->StartRead(&stream->event_);
    return stream.get();
  }

  explicit WorkStream(WorkerPool& pool) : pool_(pool) {}

  void Send(v1::WorkerCommand command) override {
    const std::lock_guard lock(mutex_);
    if (ending_) return;
    outbox_.push_back(std::move(command));
    if (outbox_.size() == 1) StartWrite(&outbox_.front());
  }

  void Close(const absl::Status& status) override {
    const std::lock_guard lock(mutex_);
    if (ending_) return;
    ending_ = ToGrpc(status);
    if (outbox_.empty()) Finish(*ending_);
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) {
      if (lease_) pool_.Disconnect(*lease_);
      return Close(absl::CancelledError("the stream closed"));
    }
    if (lease_) {
      pool_.Deliver(*lease_, std::move(event_));
    } else if (const absl::Status status = pool_.Attach(event_.lease_epoch(), self_); status.ok()) {
      lease_ = event_.lease_epoch();
    } else {
      return Close(status);
    }
    const std::lock_guard lock(mutex_);
    if (!ending_) StartRead(&event_);
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(mutex_);
    outbox_.pop_front();
    if (!ok && !ending_) ending_ = grpc::Status::CANCELLED;
    if (ending_) {
      outbox_.clear();
      Finish(*ending_);
    } else if (!outbox_.empty()) {
      StartWrite(&outbox_.front());
    }
  }

  void OnDone() override {
    if (lease_) pool_.Disconnect(*lease_);
    const std::shared_ptr<WorkStream> last_reference = std::move(self_);
  }

  WorkerPool& pool_;
  std::shared_ptr<WorkStream> self_;  // gRPC's share of the ownership
  v1::WorkerEvent event_;
  std::optional<int64_t> lease_;

  std::mutex mutex_;
  std::deque<v1::WorkerCommand> outbox_;  // its front is being written
  std::optional<grpc::Status> ending_;
};

class WorkerService final : public v1::WorkerService::CallbackService {
 public:
  explicit WorkerService(WorkerPool& pool) : pool_(pool) {}

 private:
  static grpc::ServerUnaryReactor* Reply(grpc::CallbackServerContext* context,
                                         const absl::Status& status) {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(ToGrpc(status));
    return reactor;
  }

  grpc::ServerUnaryReactor* Register(grpc::CallbackServerContext* context,
                                     const v1::RegisterRequest* request,
                                     v1::RegisterResponse* response) override {
    const absl::StatusOr<v1::RegisterResponse> lease = pool_.Register(*request);
    if (lease.ok()) *response = *lease;
    return Reply(context, lease.status());
  }

  grpc::ServerUnaryReactor* Heartbeat(grpc::CallbackServerContext* context,
                                      const v1::HeartbeatRequest* request,
                                      v1::HeartbeatResponse*) override {
    return Reply(context, pool_.Heartbeat(*request));
  }

  grpc::ServerBidiReactor<v1::WorkerEvent, v1::WorkerCommand>* Work(
      grpc::CallbackServerContext*) override {
    return WorkStream::Start(pool_);
  }

  WorkerPool& pool_;
};

}  // namespace

std::shared_ptr<grpc::Service> MakeWorkerService(WorkerPool& pool) {
  return std::make_shared<WorkerService>(pool);
}

}  // namespace hone
