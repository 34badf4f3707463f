// One repository on a Hugging Face hub. It knows the protocol, and nothing of the cache.
#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/hub/http_client.h"
#include "common/hub/hub_settings.h"

namespace hone {

enum class RepositoryKind { kModel, kDataset };

struct Revision {
  std::string commit;
  std::set<std::string> files;
};

struct RemoteFile {
  std::string name;
  std::string url;
  std::string etag;  // safe as a file name
  int64_t bytes = 0;
};

bool IsCommit(std::string_view revision);

class HubClient {
 public:
  HubClient(const HubSettings& settings, std::string repository,
            RepositoryKind kind = RepositoryKind::kModel);

  absl::StatusOr<Revision> FindRevision(const std::string& revision, absl::Duration deadline);
  absl::StatusOr<RemoteFile> FindFile(const std::string& commit, const std::string& name);

  // Continues from what `partial` already holds, and goes on after a dropped connection. On success
  // the size and the hash are right.
  absl::Status Download(const RemoteFile& file, const std::filesystem::path& partial);
  // It gives up at once on a server that would send the whole file.
  absl::StatusOr<std::string> ReadRange(const RemoteFile& file, int64_t first, int64_t count);

 private:
  absl::StatusOr<HttpReply> Send(const HttpRequest& request, std::string_view what);
  absl::Status Continue(const RemoteFile& file, const std::filesystem::path& partial);

  std::string endpoint_;
  std::string repository_;
  RepositoryKind kind_;
  HttpClient http_;
};

}  // namespace hone
