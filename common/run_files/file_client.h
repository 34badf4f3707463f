// A worker's calls to the orchestrator's FileService, for one attempt at a run. Thread-safe.
#pragma once

#include <memory>
#include <string>

#include "common/artifacts/folder.h"
#include "common/service/worker_link.h"
#include "hone/v1/files.pb.h"

namespace grpc {
class ChannelInterface;
}

namespace hone {

// A broken connection or a lost lease gives Unavailable.
class FileClient {
 public:
  FileClient(std::shared_ptr<grpc::ChannelInterface> channel, int64_t lease, const RunKey& run);

  // Whether that path leads to the same folder here as there.
  absl::StatusOr<bool> Shares(const std::string& folder) const;
  absl::StatusOr<v1::ListInputResponse> ListInput(const std::string& folder) const;
  absl::StatusOr<v1::DescribeModelResponse> DescribeModel(const std::string& folder) const;
  std::shared_ptr<const Folder> Remote(const std::string& folder) const;

 private:
  v1::RunFolderName NameOf(const std::string& folder) const;

  const std::shared_ptr<grpc::ChannelInterface> channel_;
  v1::RunFolderName name_;
};

}  // namespace hone
