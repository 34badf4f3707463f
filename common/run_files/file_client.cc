#include "common/run_files/file_client.h"

#include "common/api/names.h"
#include "common/api/stall_alarm.h"
#include "common/base/progress.h"
#include "common/base/status.h"
#include "common/run_files/file_limits.h"
#include "hone/v1/files.grpc.pb.h"

namespace hone {
namespace {

using Channel = std::shared_ptr<grpc::ChannelInterface>;

// One call, which is cancelled if it stalls.
class Call {
 public:
  explicit Call(const Channel& channel) : stub(channel) {}

  void GotOn() {
    alarm_.Reset();
    NoteProgress();
  }

  absl::Status Outcome(const grpc::Status& status) const {
    if (status.ok()) return absl::OkStatus();
    if (stalled_) {
      return absl::UnavailableError(absl::StrCat("a transfer with the orchestrator stalled for ",
                                                 kFileStallLimit.count(), " minutes"));
    }
    auto code = static_cast<absl::StatusCode>(status.error_code());
    if (code == absl::StatusCode::kCancelled || code == absl::StatusCode::kFailedPrecondition)
      code = absl::StatusCode::kUnavailable;
    return {code, "at the orchestrator: " + status.error_message()};
  }

  v1::FileService::Stub stub;
  grpc::ClientContext context;

 private:
  std::atomic<bool> stalled_ = false;
  StallAlarm alarm_{[this] {
                      stalled_ = true;
                      context.TryCancel();
                    },
                    kFileStallLimit};
};

class Upload final : public FileWriter {
 public:
  Upload(const Channel& channel, const v1::RunFolderName& folder, const std::string& file)
      : call_(channel), stream_(call_.stub.WriteFile(&call_.context, &response_)) {
    *next_.mutable_folder() = folder;
    next_.set_file(file);
  }

  ~Upload() override {
    if (stream_ == nullptr) return;
    call_.context.TryCancel();
    stream_->Finish();
  }

  absl::Status Append(std::string_view bytes) override {
    while (!bytes.empty()) {
      const std::string_view part = bytes.substr(0, kFileChunkBytes - next_.data().size());
      bytes.remove_prefix(part.size());
      next_.mutable_data()->append(part);
      checksum_ = ExtendChecksum(checksum_, part);
      if (std::ssize(next_.data()) < kFileChunkBytes) break;
      if (!stream_->Write(next_)) return Finish(/*sent=*/false);
      next_.Clear();
      call_.GotOn();
    }
    return absl::OkStatus();
  }

  absl::Status Commit() override {
    next_.set_crc32c(checksum_);
    return Finish(stream_->Write(next_, grpc::WriteOptions().set_last_message()));
  }

 private:
  absl::Status Finish(bool sent) {
    HONE_RETURN_IF_ERROR(call_.Outcome(std::exchange(stream_, nullptr)->Finish()));
    return sent ? absl::OkStatus() : absl::UnavailableError("the orchestrator ended an upload");
  }

  Call call_;
  v1::WriteFileResponse response_;
  std::unique_ptr<grpc::ClientWriter<v1::WriteFileRequest>> stream_;
  v1::WriteFileRequest next_;
  uint32_t checksum_ = 0;
};

class RemoteFolder final : public Folder {
 public:
  RemoteFolder(Channel channel, v1::RunFolderName name)
      : Folder(name.path()), channel_(std::move(channel)), name_(std::move(name)) {}

  absl::StatusOr<std::unique_ptr<FileWriter>> Create(const std::string& file) const override {
    return std::make_unique<Upload>(channel_, name_, file);
  }

  absl::StatusOr<int64_t> Size(const std::string& file) const override {
    return Download(file, 0, {});
  }

  absl::Status Read(const std::string& file, int64_t offset, std::span<char> out) const override {
    return Download(file, offset, out).status();
  }

 private:
  // Gives the size of the whole file.
  absl::StatusOr<int64_t> Download(const std::string& file, int64_t offset,
                                   std::span<char> out) const {
    v1::ReadFileRequest request;
    *request.mutable_folder() = name_;
    request.set_file(file);
    request.set_offset(offset);
    request.set_bytes(std::ssize(out));
    Call call(channel_);
    const auto stream = call.stub.ReadFile(&call.context, request);
    int64_t size = 0;
    bool intact = true;
    for (v1::ReadFileResponse chunk; stream->Read(&chunk); call.GotOn()) {
      intact &= ExtendChecksum(0, chunk.data()) == chunk.crc32c();
      out = out.subspan(chunk.data().copy(out.data(), out.size()));
      size = chunk.file_bytes();
    }
    HONE_RETURN_IF_ERROR(call.Outcome(stream->Finish()));
    if (intact && out.empty()) return size;
    return absl::DataLossError((path() / file).string() +
                               " did not come whole from the orchestrator");
  }

  const Channel channel_;
  const v1::RunFolderName name_;
};

}  // namespace

FileClient::FileClient(Channel channel, int64_t lease, const RunKey& run)
    : channel_(std::move(channel)) {
  name_.set_lease_epoch(lease);
  name_.set_run_id(run.id);
  name_.set_attempt(run.attempt);
}

v1::RunFolderName FileClient::NameOf(const std::string& folder) const {
  v1::RunFolderName name = name_;
  name.set_path(folder);
  return name;
}

absl::StatusOr<bool> FileClient::Shares(const std::string& folder) const {
  v1::MarkFolderRequest request;
  *request.mutable_folder() = NameOf(folder);
  Call call(channel_);
  const auto stream = call.stub.MarkFolder(&call.context);
  v1::MarkFolderResponse mark;
  std::error_code error;
  const bool seen =
      stream->Write(request) && stream->Read(&mark) &&
      std::filesystem::is_regular_file(std::filesystem::path(folder) / mark.file(), error);
  stream->WritesDone();
  HONE_RETURN_IF_ERROR(call.Outcome(stream->Finish()));
  return seen;
}

absl::StatusOr<v1::ListInputResponse> FileClient::ListInput(const std::string& folder) const {
  v1::ListInputRequest request;
  *request.mutable_folder() = NameOf(folder);
  Call call(channel_);
  v1::ListInputResponse listing;
  HONE_RETURN_IF_ERROR(call.Outcome(call.stub.ListInput(&call.context, request, &listing)));
  for (const v1::InputFile& input : listing.files()) {
    if (!IsPlainPath(input.file()))
      return absl::InternalError("the orchestrator listed a file outside " + folder);
  }
  return listing;
}

absl::StatusOr<v1::DescribeModelResponse> FileClient::DescribeModel(
    const std::string& folder) const {
  v1::DescribeModelRequest request;
  *request.mutable_folder() = NameOf(folder);
  Call call(channel_);
  v1::DescribeModelResponse sample;
  HONE_RETURN_IF_ERROR(call.Outcome(call.stub.DescribeModel(&call.context, request, &sample)));
  return sample;
}

std::shared_ptr<const Folder> FileClient::Remote(const std::string& folder) const {
  return std::make_shared<RemoteFolder>(channel_, NameOf(folder));
}

}  // namespace hone
