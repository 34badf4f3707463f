// `trace_path` and `memory_profiler_path`: what the trainer's process did, for PyTorch's viewers.
#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "common/kernels/backend.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// Use it from one thread. It sees the other threads too.
class Profiler {
 public:
  static absl::StatusOr<std::unique_ptr<Profiler>> Start(const v1::RunSpec& spec,
                                                         const Backend& backend);
  // LibTorch has one profiler, which the next run may want.
  ~Profiler();

  absl::Status EndStep(int64_t step) const;
  absl::Status EndRun();

 private:
  // Empty when off.
  std::filesystem::path trace_folder_;
  std::filesystem::path memory_folder_;
};

}  // namespace hone
