// One run's trained weights and optimizer, and the step that changes them.
#pragma once

#include <memory>
#include <optional>

#include "services/trainer/checkpoint/background_writer.h"
#include "services/trainer/loss_inputs.h"
#include "services/trainer/optim/optimizer.h"
#include "services/trainer/profiler.h"
#include "services/trainer/trained_model.h"

namespace hone {

class Trainer {
 public:
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(const v1::RunSpec& spec, WorkerHost& host,
                                                         int64_t epoch);

  const BaseModel& base() const { return base_; }
  const v1::WeightVersion& version() const { return version_; }

  absl::Status Restore(const v1::RestoreTraining& request);
  // Takes batches in order. Each advances the version, even one with nothing to learn from.
  absl::StatusOr<v1::TrainMetrics> Train(const v1::Batch& batch, double lr);
  absl::StatusOr<v1::BatchEvaluated> Evaluate(const v1::Batch& batch) const;
  absl::StatusOr<v1::BatchScored> Score(const v1::Batch& batch) const;
  absl::StatusOr<v1::PublishedWeights> Publish(bool served) const;
  void Save(const v1::SaveCheckpoint& request, BackgroundWriter::Done done);
  absl::Status Export(const v1::ExportResult& request) const;

 private:
  Trainer(v1::RunSpec spec, WorkerHost& host, BaseModel base, int64_t epoch);
  absl::StatusOr<std::vector<MicroBatch>> Pack(const v1::Batch& batch) const;
  // As it is while that batch is trained, dropout included.
  Scorer PolicyFor(const v1::Batch& batch) const;
  TrainerState State(bool with_optimizer) const;

  const v1::RunSpec spec_;
  WorkerHost& host_;
  const BaseModel base_;
  const int64_t epoch_;
  const MemoryPlan memory_;
  v1::WeightVersion version_;
  TrainedModel model_;
  LossInputs loss_inputs_;
  std::optional<Optimizer> optimizer_;
  std::unique_ptr<Profiler> profiler_;
  BackgroundWriter writer_;
};

}  // namespace hone
