// Carries trained weights from a trainer to the rollout servers.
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

// Snapshots `tensors`: into `in_process`, or if that is null into a file under `folder`.
absl::StatusOr<v1::PublishedWeights> PublishWeights(const NamedTensors& tensors,
                                                    const v1::WeightVersion& version,
                                                    InProcessWeights* in_process,
                                                    const std::filesystem::path& folder);

absl::StatusOr<TensorSource> OpenPublishedWeights(const v1::PublishedWeights& weights,
                                                  InProcessWeights* in_process);

}  // namespace hone
