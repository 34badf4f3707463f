// Hands trained weights to a rollout service in the same process. transfer/ has the ways to others.
#pragma once

#include <filesystem>
#include <map>
#include <mutex>

#include "common/model/parameters.h"
#include "hone/v1/workers.pb.h"

namespace hone {

// A run's versions that its trainer has left for the rollout service in its process. Thread-safe.
class InProcessWeights {
 public:
  void Put(int64_t step, NamedTensors tensors);
  // Also forgets all earlier versions.
  absl::StatusOr<NamedTensors> Take(int64_t step);

 private:
  std::mutex mutex_;
  std::map<int64_t, NamedTensors> versions_;
};

}  // namespace hone
