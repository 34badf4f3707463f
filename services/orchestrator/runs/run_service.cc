#include "services/orchestrator/runs/run_service.h"

#include "absl/strings/str_cat.h"
#include "common/service/grpc_status.h"
#include "hone/v1/runs.grpc.pb.h"

namespace hone {
namespace {

// How long a watcher that has gone may keep its thread.
constexpr absl::Duration kWatchWakeInterval = absl::Seconds(5);

class RunService final : public v1::RunService::Service {
 public:
  RunService(const RunStatus& status, std::function<void()> cancel)
      : status_(status), cancel_(std::move(cancel)) {}

 private:
  grpc::Status GetRun(grpc::ServerContext*, const v1::GetRunRequest* request,
                      v1::Run* run) override {
    *run = status_.Get();
    return CheckName(request->name());
  }

  grpc::Status WatchRun(grpc::ServerContext* context, const v1::WatchRunRequest* request,
                        grpc::ServerWriter<v1::Run>* writer) override {
    if (grpc::Status named = CheckName(request->name()); !named.ok()) return named;
    std::optional<int64_t> seen;
    while (!context->IsCancelled()) {
      const std::optional<v1::Run> run = status_.Next(seen, kWatchWakeInterval);
      if (!run) continue;
      if (!writer->Write(*run)) break;
      if (run->has_end_time()) return grpc::Status::OK;
    }
    return grpc::Status::CANCELLED;
  }

  grpc::Status CancelRun(grpc::ServerContext*, const v1::CancelRunRequest* request,
                         v1::Run* run) override {
    if (grpc::Status named = CheckName(request->name()); !named.ok()) return named;
    cancel_();
    *run = status_.Get();
    return grpc::Status::OK;
  }

  grpc::Status CheckName(const std::string& name) const {
    const std::string served = status_.Get().name();
    if (name == served) return grpc::Status::OK;
    return ToGrpc(absl::NotFoundError(absl::StrCat("no such run; this orchestrator has ", served)));
  }

  const RunStatus& status_;
  const std::function<void()> cancel_;
};

}  // namespace

std::shared_ptr<grpc::Service> MakeRunService(const RunStatus& status,
                                              std::function<void()> cancel) {
  return std::make_shared<RunService>(status, std::move(cancel));
}

}  // namespace hone
