// A temporary folder that only this user can enter, for a pool's Python package and sockets.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace hone {

class PoolFolder {
 public:
  // `python FOLDER` starts a worker, which reads `manifest`.
  static absl::StatusOr<std::unique_ptr<PoolFolder>> Create(const std::string& manifest);
  PoolFolder(const PoolFolder&) = delete;
  ~PoolFolder();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }

 private:
  explicit PoolFolder(std::filesystem::path path);

  const std::filesystem::path path_;
  const int descriptor_;  // locked while the folder is in use
};

}  // namespace hone
