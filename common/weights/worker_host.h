// What the services in one process share: the frozen weights, the device, and new weights.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>

#include "common/model/decoder.h"
#include "common/spec/memory_plan.h"
#include "common/weights/base_model.h"
#include "common/weights/weight_transport.h"
#include "hone/v1/workers.pb.h"

namespace hone {

// Thread-safe.
class WorkerHost {
 public:
  // `colocated`: the process hosts both a trainer and a rollout service.
  explicit WorkerHost(bool colocated) : colocated_(colocated) {}

  // Call it before loading anything. The services of a process get the same plan.
  MemoryPlan Plan(const BaseModel& base, const v1::RunSpec& spec);

  // Loads the model unless another service here still holds it.
  absl::StatusOr<std::shared_ptr<const Decoder>> Frozen(const BaseModel& base);

  // Null unless colocated.
  InProcessWeights* in_process() { return colocated_ ? &in_process_ : nullptr; }

  // Hold it while computing. Two teams of threads on the same cores would spin waiting for each
  // other, so on a CPU the services take turns. On a GPU each has its own queue.
  std::unique_lock<std::mutex> TakeTurn(const Backend& backend);

 private:
  const bool colocated_;
  InProcessWeights in_process_;
  std::mutex turn_;

  std::once_flag measured_;
  int64_t free_bytes_ = 0;

  std::mutex frozen_mutex_;
  std::filesystem::path frozen_folder_;
  std::weak_ptr<const Decoder> frozen_;
};

}  // namespace hone
