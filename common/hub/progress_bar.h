// A download's progress on stderr: a bar on a terminal, and elsewhere a line now and then.
#pragma once

#include <cstdint>
#include <string>

#include "absl/time/time.h"

namespace hone {

// Shows nothing for a small file.
class ProgressBar {
 public:
  ProgressBar(std::string label, int64_t total_bytes, int64_t done_bytes);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void Update(int64_t done_bytes);

 private:
  void Draw(bool last);

  std::string label_;
  int64_t total_;
  int64_t first_;
  int64_t done_;
  bool terminal_;
  absl::Time started_;
  absl::Time drawn_;
};

}  // namespace hone
