// One run's trained weights and optimizer, and the step that changes them.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "common/hub/model_flops.h"
#include "services/trainer/checkpoint/background_writer.h"
#include "services/trainer/gradient_sample.h"
#include "services/trainer/loss_inputs.h"
#include "services/trainer/micro_batcher.h"
#include "services/trainer/optim/optimizer.h"
#include "services/trainer/profiler.h"
#include "services/trainer/trained_model.h"
#include "services/trainer/trainer_metrics.h"

namespace hone {

// After any error or exception it can only be destroyed.
class Trainer {
 public:
  // Told the new size of a micro-batch, each time that memory has run out.
  using OnRetry = std::function<void(int64_t tokens)>;

  static absl::StatusOr<std::unique_ptr<Trainer>> Create(const v1::WorkerCommand& load,
                                                         WorkerHost& host, int64_t epoch,
                                                         OnRetry on_retry);

  const v1::RunSpec& spec() const { return spec_; }
  const BaseModel& base() const { return base_; }
  const v1::WeightVersion& version() const { return version_; }

  absl::Status Restore(const v1::RestoreTraining& request);
  void CapMicroBatch(int64_t tokens) { batcher_.Cap(tokens); }
  // Takes batches in order. Each advances the version, even one with nothing to learn from.
  absl::StatusOr<StepReport> Train(const v1::Batch& batch, double lr);
  absl::StatusOr<v1::BatchEvaluated> Evaluate(const v1::Batch& batch);
  absl::StatusOr<v1::BatchScored> Score(const v1::Batch& batch);
  absl::StatusOr<v1::PublishedWeights> Publish(bool served) const;
  void Save(const v1::SaveCheckpoint& request, BackgroundWriter::Done done);
  absl::Status Export(const v1::ExportResult& request) const;

 private:
  Trainer(std::shared_ptr<Tenancy> tenancy, v1::RunSpec spec, WorkerHost& host, BaseModel base,
          int64_t epoch, OnRetry on_retry);
  // Adds to the gradients, and changes no weight.
  absl::Status Accumulate(const v1::Batch& batch, std::span<const MicroBatch> micro_batches,
                          StepReport& report) const;
  // As it is while that batch is trained, dropout included.
  Scorer PolicyFor(const v1::Batch& batch) const;
  TrainerState State(bool with_optimizer) const;

  const std::shared_ptr<Tenancy> tenancy_;  // first, so that it goes after the memory that it plans
  const v1::RunSpec spec_;
  WorkerHost& host_;
  const BaseModel base_;
  const int64_t epoch_;
  const TrainingFlops flops_;
  v1::WeightVersion version_;
  MicroBatcher batcher_;
  bool halved_ = false;  // since the last step was reported
  TrainedModel model_;
  LossInputs loss_inputs_;
  std::optional<Optimizer> optimizer_;
  GradientSample gradient_sample_;
  std::unique_ptr<Profiler> profiler_;
  BackgroundWriter writer_;
};

}  // namespace hone
