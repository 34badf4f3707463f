// A folder in TMPDIR that only this user can enter. It goes with its owner or, if that is killed,
// when another process next looks.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"

namespace hone {

class TemporaryFolder {
 public:
  // It is called hone-PURPOSE-XXXXXX. Abandoned ones are removed first.
  static absl::StatusOr<std::unique_ptr<TemporaryFolder>> Create(std::string_view purpose);
  // Those of processes that have ended, or have executed themselves anew.
  static void RemoveAbandoned();

  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }

 private:
  explicit TemporaryFolder(std::filesystem::path path);

  const std::filesystem::path path_;
  const int descriptor_;  // locked while the folder is in use
};

}  // namespace hone
