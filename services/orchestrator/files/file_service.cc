#include "services/orchestrator/files/file_service.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "common/api/names.h"
#include "common/api/stall_alarm.h"
#include "common/artifacts/checksums.h"
#include "common/base/files.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/run_files/file_limits.h"
#include "common/run_files/model_sample.h"
#include "common/service/grpc_status.h"
#include "hone/v1/files.grpc.pb.h"
#include "services/orchestrator/files/input_files.h"
#include "services/orchestrator/workers/named_folders.h"

namespace hone {
namespace {

namespace fs = std::filesystem;
using enum FolderUse;
using Context = grpc::ServerContext;
using MarkStream = grpc::ServerReaderWriter<v1::MarkFolderResponse, v1::MarkFolderRequest>;

StallAlarm AlarmFor(Context& context) {
  return StallAlarm([&context] { context.TryCancel(); }, kFileStallLimit);
}

absl::Status Gone() { return absl::CancelledError("the worker ended the call"); }

absl::Status CheckFileName(const std::string& file) {
  if (IsPlainPath(file)) return absl::OkStatus();
  return absl::PermissionDeniedError(Quoted(file) + " is not a plain path within the folder");
}

class FileService final : public v1::FileService::Service {
 public:
  FileService(WorkerPool& pool, Metrics& metrics)
      : pool_(pool),
        received_(metrics.Counter("hone_files_received_bytes_total",
                                  "Of files from workers that share no folder with it.")),
        sent_(metrics.Counter("hone_files_sent_bytes_total", "Of files to such workers.")) {}

 private:
  grpc::Status MarkFolder(Context* context, MarkStream* stream) override {
    return ToGrpc(Mark(*context, *stream));
  }
  grpc::Status ListInput(Context*, const v1::ListInputRequest* request,
                         v1::ListInputResponse* listing) override {
    return ToGrpc(List(request->folder(), *listing));
  }
  grpc::Status DescribeModel(Context*, const v1::DescribeModelRequest* request,
                             v1::DescribeModelResponse* sample) override {
    const absl::Status allowed = Allow(request->folder(), {kModel}).status();
    if (allowed.ok()) *sample = SampleModel(request->folder().path());
    return ToGrpc(allowed);
  }
  grpc::Status ReadFile(Context* context, const v1::ReadFileRequest* request,
                        grpc::ServerWriter<v1::ReadFileResponse>* writer) override {
    return ToGrpc(Read(*context, *request, *writer));
  }
  grpc::Status WriteFile(Context* context, grpc::ServerReader<v1::WriteFileRequest>* reader,
                         v1::WriteFileResponse*) override {
    return ToGrpc(Write(*context, *reader));
  }

  // Fails unless the worker still has the run, and that has named the folder for one of `uses`.
  absl::StatusOr<Holding> Allow(const v1::RunFolderName& folder,
                                std::initializer_list<FolderUse> uses) {
    HONE_ASSIGN_OR_RETURN(auto holding,
                          pool_.Holder(folder.lease_epoch(), {folder.run_id(), folder.attempt()}));
    const auto named = [&](FolderUse use) {
      const bool for_trainers = use == kCheckpoint || use == kStaged || use == kOutput;
      return holding.folders->Has(folder.path(), use) && (holding.worker.trains() || !for_trainers);
    };
    if (std::ranges::any_of(uses, named)) return holding;
    return absl::PermissionDeniedError(
        absl::StrCat("the run has not named ", Quoted(folder.path()), " to this worker for that"));
  }

  absl::Status MakeIfOutput(const v1::RunFolderName& folder) {
    return Allow(folder, {kOutput}).ok() ? MakeFolders(folder.path()) : absl::OkStatus();
  }

  absl::Status Mark(Context& context, MarkStream& stream) {
    const StallAlarm alarm = AlarmFor(context);
    v1::MarkFolderRequest request;
    if (!stream.Read(&request)) return Gone();
    HONE_RETURN_IF_ERROR(Allow(request.folder(), {kRun, kCheckpoint, kStaged, kOutput}).status());
    HONE_RETURN_IF_ERROR(MakeIfOutput(request.folder()));
    std::random_device random;
    v1::MarkFolderResponse response;
    response.set_file(absl::StrCat(".hone-mark-", absl::Hex(random()), absl::Hex(random())));
    const fs::path mark = fs::path(request.folder().path()) / response.file();
    const int descriptor = open(mark.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0)
      return absl::ErrnoToStatus(errno, "cannot write in " + request.folder().path());
    close(descriptor);
    const absl::Cleanup remover = [&] { unlink(mark.c_str()); };
    if (!stream.Write(response)) return Gone();
    return stream.Read(&request) ? BadInput("a call marks one folder") : absl::OkStatus();
  }

  absl::Status List(const v1::RunFolderName& folder, v1::ListInputResponse& listing) {
    HONE_ASSIGN_OR_RETURN(const auto holding, Allow(folder, {kInput}));
    HONE_ASSIGN_OR_RETURN(const auto files, InputFiles(holding.folders->load(), folder.path()));
    for (const std::string& file : files) {
      HONE_ASSIGN_OR_RETURN(const BlockSums sums, SumFile(*Folder::Local(folder.path()), file));
      v1::InputFile& input = *listing.add_files();
      input.set_file(file);
      input.set_bytes(sums.bytes);
      input.set_crc32c(sums.OfWholeFile());
      holding.folders->NoteListed(fs::path(folder.path()) / file);
    }
    return absl::OkStatus();
  }

  absl::Status AllowReading(const v1::RunFolderName& folder, const std::string& file) {
    HONE_ASSIGN_OR_RETURN(const auto holding, Allow(folder, {kInput, kCheckpoint}));
    HONE_RETURN_IF_ERROR(CheckFileName(file));
    if (holding.folders->Has(fs::path(folder.path()) / file, kListed)) return absl::OkStatus();
    return Allow(folder, {kCheckpoint}).status();
  }

  absl::Status Read(Context& context, const v1::ReadFileRequest& request,
                    grpc::ServerWriter<v1::ReadFileResponse>& writer) {
    HONE_RETURN_IF_ERROR(AllowReading(request.folder(), request.file()));
    if (request.offset() < 0 || request.bytes() < 0)
      return BadInput("offset and bytes must be 0 or more");
    const auto folder = Folder::Local(request.folder().path());
    HONE_ASSIGN_OR_RETURN(const int64_t size, folder->Size(request.file()));
    int64_t offset = std::min(request.offset(), size);
    const int64_t end = offset + std::min(request.bytes(), size - offset);
    StallAlarm alarm = AlarmFor(context);
    v1::ReadFileResponse chunk;
    chunk.set_file_bytes(size);
    do {
      HONE_RETURN_IF_ERROR(AllowReading(request.folder(), request.file()));
      std::string& data = *chunk.mutable_data();
      data.resize(std::min(kFileChunkBytes, end - offset));
      HONE_RETURN_IF_ERROR(folder->Read(request.file(), offset, data));
      chunk.set_crc32c(ExtendChecksum(0, data));
      if (!writer.Write(chunk)) return Gone();
      alarm.Reset();
      sent_.Increment(static_cast<double>(data.size()));
      offset += std::ssize(data);
    } while (offset < end);
    return absl::OkStatus();
  }

  absl::Status Write(Context& context, grpc::ServerReader<v1::WriteFileRequest>& reader) {
    StallAlarm alarm = AlarmFor(context);
    v1::WriteFileRequest chunk;
    if (!reader.Read(&chunk)) return Gone();
    const v1::RunFolderName folder = chunk.folder();
    const std::string name = chunk.file();
    const auto allow = [&] { return Allow(folder, {kStaged, kOutput}).status(); };
    HONE_RETURN_IF_ERROR(allow());
    HONE_RETURN_IF_ERROR(CheckFileName(name));
    HONE_RETURN_IF_ERROR(MakeIfOutput(folder));
    HONE_ASSIGN_OR_RETURN(const auto file, Folder::Local(folder.path())->Create(name));
    uint32_t checksum = 0;
    while (true) {
      HONE_RETURN_IF_ERROR(file->Append(chunk.data()));
      checksum = ExtendChecksum(checksum, chunk.data());
      received_.Increment(static_cast<double>(chunk.data().size()));
      alarm.Reset();
      if (chunk.has_crc32c()) break;
      if (!reader.Read(&chunk)) return Gone();
      HONE_RETURN_IF_ERROR(allow());
    }
    if (checksum != chunk.crc32c()) return absl::DataLossError(name + " was damaged on its way");
    // The lease may end while the disk catches up.
    HONE_RETURN_IF_ERROR(file->Sync());
    HONE_RETURN_IF_ERROR(allow());
    return file->Commit();
  }

  WorkerPool& pool_;
  prometheus::Counter& received_;
  prometheus::Counter& sent_;
};

}  // namespace

std::shared_ptr<grpc::Service> MakeFileService(WorkerPool& pool, Metrics& metrics) {
  return std::make_shared<FileService>(pool, metrics);
}

}  // namespace hone
