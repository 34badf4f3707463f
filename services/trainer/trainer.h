// One run's trained weights and optimizer, and the step that changes them.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "common/weights/worker_host.h"
#include "services/trainer/optim/optimizer.h"
#include "services/trainer/profiler.h"

namespace hone {

class Trainer {
 public:
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(const v1::RunSpec& spec, WorkerHost& host,
                                                         int64_t epoch);

  const BaseModel& base() const { return base_; }
  const v1::WeightVersion& version() const { return version_; }

  // Takes batches in order. Each advances the version, even one with nothing to learn from.
  absl::StatusOr<v1::TrainMetrics> Train(const v1::Batch& batch);
  absl::StatusOr<v1::PublishedWeights> Publish() const;
  absl::Status Export(const std::filesystem::path& folder) const;

 private:
  Trainer(v1::RunSpec spec, WorkerHost& host, BaseModel base, int64_t epoch);
  absl::Status LoadWeights();

  const v1::RunSpec spec_;
  WorkerHost& host_;
  const BaseModel base_;
  const int64_t epoch_;
  v1::WeightVersion version_;
  int64_t micro_batch_tokens_ = 0;
  Parameters parameters_;
  std::shared_ptr<const Decoder> decoder_;
  std::unique_ptr<Adapter> adapter_;
  std::optional<Optimizer> optimizer_;
  std::unique_ptr<Profiler> profiler_;
};

}  // namespace hone
