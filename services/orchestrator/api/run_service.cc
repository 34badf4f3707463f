#include "services/orchestrator/api/run_service.h"

#include <atomic>
#include <limits>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/api/names.h"
#include "common/api/stall_alarm.h"
#include "common/artifacts/run_folder.h"
#include "common/base/printable.h"
#include "common/service/grpc_status.h"
#include "hone/v1/runs.grpc.pb.h"
#include "services/orchestrator/api/artifacts.h"
#include "services/orchestrator/api/paging.h"
#include "services/orchestrator/api/run_feed.h"
#include "services/orchestrator/api/submission.h"
#include "services/orchestrator/api/uploads.h"

namespace hone {
namespace {

using Context = grpc::ServerContext;

// How long a watcher that has gone may keep its thread.
constexpr absl::Duration kWatchWakeInterval = absl::Milliseconds(500);
// An upload has stalled unless this much arrives within the limit.
constexpr size_t kUploadProgressBytes = 64 << 10;
// Writing a large upload to the disk may take this many stall limits.
constexpr int kLimitsToCommit = 20;

// Bounds the calls of one kind that run at once.
class Slots {
 public:
  Slots(int most, std::string_view kind) : most_(most), kind_(kind) {}

  grpc::Status Run(absl::FunctionRef<absl::Status()> call) {
    const absl::Cleanup leave = [this] { --taken_; };
    if (++taken_ <= most_) return ToGrpc(call());
    return ToGrpc(absl::ResourceExhaustedError(
        absl::StrCat("the orchestrator is at its limit of ", most_, " ", kind_, "; try again")));
  }

 private:
  const int most_;
  const std::string_view kind_;
  std::atomic<int> taken_ = 0;
};

// Write blocks while the client is not reading, which is the back-pressure.
template <typename Message>
absl::Status Send(grpc::ServerWriter<Message>& writer, const Message& message, StallAlarm& alarm) {
  alarm.Reset();
  return writer.Write(message) ? absl::OkStatus() : absl::CancelledError("the client has gone");
}

absl::StatusOr<std::string> RunId(std::string_view name) {
  std::string_view id = name;
  if (absl::ConsumePrefix(&id, kRunsPrefix) && !id.empty() && !absl::StrContains(id, '/')) {
    return std::string(id);
  }
  return BadInput(Quoted(name), " is not the name of a run, such as runs/gsm8k");
}

absl::StatusOr<BookedRun> Named(absl::StatusOr<BookedRun> booked, std::string_view name) {
  HONE_RETURN_IF_ERROR(WithContext(booked.status(), Quoted(name)));
  return booked;
}

absl::Status Describe(const absl::StatusOr<BookedRun>& booked, v1::Run& run) {
  if (booked.ok()) run = booked->status->Get();
  return booked.status();
}

class RunService final : public v1::RunService::Service {
 public:
  RunService(RunBook& runs, std::optional<Trust> trust)
      : runs_(runs),
        trust_(std::move(trust)),
        uploads_(trust_ ? trust_->uploads : std::filesystem::path()) {}

 private:
  grpc::Status SubmitRun(Context*, const v1::SubmitRunRequest* request, v1::Run* run) override {
    return submits_.Run([&] { return Describe(Submit(*request), *run); });
  }
  grpc::Status GetRun(Context*, const v1::GetRunRequest* request, v1::Run* run) override {
    return ToGrpc(Describe(Find(request->name()), *run));
  }
  grpc::Status ListRuns(Context*, const v1::ListRunsRequest* request,
                        v1::ListRunsResponse* page) override {
    return ToGrpc(List(*request, *page));
  }
  grpc::Status WatchRun(Context* context, const v1::WatchRunRequest* request,
                        grpc::ServerWriter<v1::Run>* writer) override {
    return watchers_.Run([&] { return Watch(*context, *request, *writer); });
  }
  grpc::Status CancelRun(Context*, const v1::CancelRunRequest* request, v1::Run* run) override {
    return ToGrpc(Describe(Cancel(request->name()), *run));
  }
  grpc::Status UploadData(Context* context, grpc::ServerReader<v1::UploadDataRequest>* reader,
                          v1::Upload* upload) override {
    return uploaders_.Run([&] { return Upload(*context, *reader, *upload); });
  }
  grpc::Status ListArtifacts(Context*, const v1::ListArtifactsRequest* request,
                             v1::ListArtifactsResponse* page) override {
    return downloaders_.Run([&] { return List(*request, *page); });
  }
  grpc::Status DownloadArtifact(Context* context, const v1::DownloadArtifactRequest* request,
                                grpc::ServerWriter<v1::DownloadArtifactResponse>* writer) override {
    return downloaders_.Run([&] { return Download(*context, *request, *writer); });
  }

  absl::Status CheckIsService() const {
    if (trust_) return absl::OkStatus();
    return absl::FailedPreconditionError(
        "this orchestrator runs only its --spec; one that is started with --state-dir and no "
        "--spec takes runs and uploads");
  }

  absl::StatusOr<BookedRun> Find(std::string_view name) {
    HONE_ASSIGN_OR_RETURN(const std::string id, RunId(name));
    return Named(runs_.Find(id), name);
  }

  absl::StatusOr<BookedRun> Cancel(std::string_view name) {
    HONE_ASSIGN_OR_RETURN(const std::string id, RunId(name));
    return Named(runs_.Cancel(id), name);
  }

  absl::StatusOr<BookedRun> Submit(const v1::SubmitRunRequest& request) {
    HONE_RETURN_IF_ERROR(CheckIsService());
    HONE_RETURN_IF_ERROR(CheckSubmitRequest(request));
    // A retry gets its run even if the spec's files have gone since.
    if (!request.request_id().empty()) {
      absl::StatusOr<BookedRun> earlier = runs_.FindRequest(request.request_id());
      if (!absl::IsNotFound(earlier.status())) return earlier;
    }
    HONE_ASSIGN_OR_RETURN(v1::RunSpec spec, SubmittedSpec(request, *trust_));
    return runs_.Submit(std::move(spec), request.run_id(), request.request_id());
  }

  absl::Status List(const v1::ListRunsRequest& request, v1::ListRunsResponse& page) {
    HONE_ASSIGN_OR_RETURN(const int size, PageSize(request.page_size(), kDefaultRunsInPage));
    HONE_ASSIGN_OR_RETURN(const std::string last, ReadPageToken(kRunsPrefix, request.page_token()));
    int64_t before = std::numeric_limits<int64_t>::max();
    if (!request.page_token().empty() && !absl::SimpleAtoi(last, &before)) return BadPageToken();
    HONE_ASSIGN_OR_RETURN(const std::vector<BookedRun> runs, runs_.List(before, size + 1));
    size_t bytes = 0;
    for (const BookedRun& booked : runs) {
      if (page.runs_size() == size || bytes > kMaxPageBytes) {
        page.set_next_page_token(PageToken(kRunsPrefix, absl::StrCat(before)));
        break;
      }
      bytes += (*page.add_runs() = booked.status->Get()).ByteSizeLong();
      before = booked.number;
    }
    return absl::OkStatus();
  }

  absl::Status Watch(Context& context, const v1::WatchRunRequest& request,
                     grpc::ServerWriter<v1::Run>& writer) {
    if (request.after_step() < 0) return BadInput("after_step must be 0 or more");
    HONE_ASSIGN_OR_RETURN(const BookedRun booked, Find(request.name()));
    RunFeed feed(RunFolder(booked.folder).trace(), request.after_step());
    StallAlarm alarm([&context] { context.TryCancel(); });
    const auto send = [&](const v1::Run& run) { return Send(writer, run, alarm); };
    for (std::optional<int64_t> seen; !context.IsCancelled(); alarm.Reset()) {
      const std::optional<v1::Run> run = booked.status->Next(seen, kWatchWakeInterval);
      if (!run) continue;
      HONE_RETURN_IF_ERROR(request.has_after_step() ? feed.CatchUp(*run, send) : send(*run));
      if (run->has_end_time()) return absl::OkStatus();
    }
    return absl::CancelledError("the client has gone");
  }

  absl::Status Upload(Context& context, grpc::ServerReader<v1::UploadDataRequest>& reader,
                      v1::Upload& upload) {
    HONE_RETURN_IF_ERROR(CheckIsService());
    StallAlarm alarm([&context] { context.TryCancel(); });
    size_t unnoted = 0;
    const auto read = [&](v1::UploadDataRequest& message) {
      if (!reader.Read(&message)) return false;
      unnoted += message.data().size();
      if (unnoted >= kUploadProgressBytes) alarm.Reset();
      unnoted %= kUploadProgressBytes;
      if (!message.sha256().empty()) alarm.Reset(kLimitsToCommit);
      return true;
    };
    HONE_ASSIGN_OR_RETURN(upload, uploads_.Receive(read));
    return absl::OkStatus();
  }

  absl::Status List(const v1::ListArtifactsRequest& request, v1::ListArtifactsResponse& page) {
    HONE_ASSIGN_OR_RETURN(const int size, PageSize(request.page_size(), kMaxPageSize));
    HONE_ASSIGN_OR_RETURN(const BookedRun booked, Find(request.parent()));
    HONE_ASSIGN_OR_RETURN(const std::string last,
                          ReadPageToken(request.parent(), request.page_token()));
    std::vector<v1::Artifact> artifacts = FindArtifacts(booked.folder, last, size + 1);
    if (std::ssize(artifacts) > size) {
      artifacts.pop_back();
      page.set_next_page_token(PageToken(request.parent(), artifacts.back().name()));
    }
    for (v1::Artifact& artifact : artifacts) {
      artifact.set_name(absl::StrCat(request.parent(), kArtifactsInfix, artifact.name()));
      *page.add_artifacts() = std::move(artifact);
    }
    return absl::OkStatus();
  }

  absl::Status Download(Context& context, const v1::DownloadArtifactRequest& request,
                        grpc::ServerWriter<v1::DownloadArtifactResponse>& writer) {
    const std::string_view name = request.name();
    const size_t run_end = std::min(name.size(), name.find('/', kRunsPrefix.size()));
    std::string_view path = name.substr(run_end);
    if (!absl::ConsumePrefix(&path, kArtifactsInfix)) {
      return BadInput(Quoted(name), " is not a name such as runs/gsm8k/artifacts/spec.yaml");
    }
    HONE_ASSIGN_OR_RETURN(const BookedRun booked, Find(name.substr(0, run_end)));
    StallAlarm alarm([&context] { context.TryCancel(); });
    return ReadArtifact(booked.folder, path, request.offset(), request.etag(),
                        [&](std::string piece) {
                          v1::DownloadArtifactResponse response;
                          response.set_data(std::move(piece));
                          return Send(writer, response, alarm);
                        });
  }

  RunBook& runs_;
  const std::optional<Trust> trust_;
  Uploads uploads_;
  Slots submits_{kMaxSubmits, "submissions at once"};
  Slots watchers_{kMaxWatchers, "watchers"};
  Slots uploaders_{kMaxUploads, "uploads at once"};
  Slots downloaders_{kMaxDownloads, "downloads at once"};
};

}  // namespace

std::shared_ptr<grpc::Service> MakeRunService(RunBook& runs, std::optional<Trust> trust) {
  return std::make_shared<RunService>(runs, std::move(trust));
}

}  // namespace hone
