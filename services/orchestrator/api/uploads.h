// The files that clients have uploaded, each stored once under its SHA-256. Thread-safe.
#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/api/names.h"
#include "hone/v1/runs.pb.h"
#include "services/orchestrator/api/api_limits.h"

namespace hone {

struct UploadLimits {
  int64_t file_bytes = kMaxUploadBytes;
  int64_t total_bytes = kMaxBytesOfAllUploads;
};

// `SHA256/.data` holds the bytes, and `SHA256/NAME` is a hard link to it, or a folder of hard
// links. Each is made in `.partial/` and renamed into place.
class Uploads {
 public:
  using Read = absl::FunctionRef<bool(v1::UploadDataRequest&)>;

  explicit Uploads(std::filesystem::path folder, UploadLimits limits = {})
      : folder_(std::move(folder)), limits_(limits) {}

  // Takes messages from `read` up to the one with the SHA-256. With no data, it gives the upload
  // that has that sum, or NotFound.
  absl::StatusOr<v1::Upload> Receive(Read read);

 private:
  // Leaves `message` at the last one.
  absl::Status ReceiveData(v1::UploadDataRequest& message, Read read);
  absl::Status GiveName(const std::string& sha256, const std::string& name);
  absl::Status LinkListed(const std::filesystem::path& listing, const std::filesystem::path& into);
  absl::StatusOr<std::filesystem::path> NewPartial();
  absl::Status Reserve(int64_t bytes);
  std::filesystem::path DataOf(std::string_view sha256) const;

  const std::filesystem::path folder_;
  const UploadLimits limits_;
  std::mutex mutex_;
  int64_t partials_ = 0;
  int64_t used_bytes_ = 0;  // may be too high, and is counted again when it reaches the limit
};

}  // namespace hone
