// A file that stays open while anything points to it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace hone {

// Threads may share one. Errors do not name the file.
class OpenFile {
 public:
  static absl::StatusOr<std::shared_ptr<OpenFile>> ForReading(const std::filesystem::path& path);
  // Has no name, so it goes with the process. In $TMPDIR, or /var/tmp since /tmp may be memory.
  static absl::StatusOr<std::shared_ptr<OpenFile>> Temporary();

  explicit OpenFile(int descriptor) : descriptor_(descriptor) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  int descriptor() const { return descriptor_; }
  int64_t size() const;

  // Shorter at the end of the file.
  absl::StatusOr<std::string> Read(int64_t offset, int64_t bytes) const;
  absl::Status Write(int64_t offset, std::string_view bytes) const;

 private:
  int descriptor_;
};

}  // namespace hone
