// A run's warnings.jsonl, which its report reads. Thread-safe.
#pragma once

#include <filesystem>
#include <fstream>
#include <mutex>
#include <string>

#include "absl/time/clock.h"
#include "common/base/json.h"

namespace hone {

// A line that cannot be written is still in the log.
class WarningFile {
 public:
  // Earlier warnings wait for this, since there may be no folder yet.
  void Open(const std::filesystem::path& path) {
    const std::lock_guard lock(mutex_);
    path_ = path;
    Flush();
  }

  void Add(const std::string& message) {
    const std::lock_guard lock(mutex_);
    waiting_ += DumpJson({{"time", absl::ToUnixSeconds(absl::Now())}, {"message", message}}) + "\n";
    Flush();
  }

 private:
  void Flush() {
    if (!path_.empty() && !waiting_.empty())
      std::ofstream(path_, std::ios::app) << std::exchange(waiting_, "");
  }

  std::mutex mutex_;
  std::filesystem::path path_;
  std::string waiting_;
};

}  // namespace hone
