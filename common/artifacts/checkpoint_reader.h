// Reads parts of a checkpoint's files, and checks each byte against the manifest as it does.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/artifacts/checkpoint.h"

namespace hone {

// Damage gives DataLoss.
class CheckpointReader {
 public:
  static absl::StatusOr<CheckpointReader> Open(std::shared_ptr<const Folder> folder);

  const std::filesystem::path& path() const { return folder_->path(); }
  // The safetensors files whose paths start so, with numbers in their names in order.
  std::vector<std::string> TensorFiles(std::string_view prefix) const;

  absl::StatusOr<int64_t> Size(const std::string& file);
  // It is quickest front to back.
  absl::Status Read(const std::string& file, int64_t offset, std::span<char> out);

 private:
  CheckpointReader(std::shared_ptr<const Folder> folder, CheckpointManifest manifest)
      : folder_(std::move(folder)), manifest_(std::move(manifest)) {}

  absl::Status ReadBlocks(const std::string& file, int64_t first, std::span<char> out) const;
  absl::Status Damaged(const std::string& file) const;

  std::shared_ptr<const Folder> folder_;
  CheckpointManifest manifest_;
  std::pair<std::string, int64_t> kept_place_;  // a file, and a block of it
  std::string kept_block_;
};

}  // namespace hone
