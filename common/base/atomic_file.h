// A file that is written piece by piece, and appears whole or not at all.
#pragma once

#include <cstdio>
#include <filesystem>
#include <string_view>

#include "absl/status/status.h"

namespace hone {

class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  ~AtomicFile();

  absl::Status Append(std::string_view bytes);
  absl::Status Sync();
  // Syncs it, and renames it into place.
  absl::Status Commit();

 private:
  const std::filesystem::path path_;
  const std::filesystem::path temporary_;
  std::FILE* file_;
  absl::Status opened_;
};

}  // namespace hone
