#include "services/trainer/trainer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/artifacts/checkpoint.h"
#include "common/base/random.h"
#include "common/base/status.h"
#include "common/base/stopwatch.h"
#include "common/kernels/device_queue.h"
#include "common/service/log.h"
#include "common/spec/resolve.h"
#include "common/spec/sharing.h"
#include "common/weights/hugging_face.h"
#include "common/weights/safetensors.h"
#include "services/trainer/token_export.h"

namespace hone {

Trainer::Trainer(std::shared_ptr<Tenancy> tenancy, v1::RunSpec spec, WorkerHost& host,
                 BaseModel base, int64_t epoch, OnRetry on_retry)
    : tenancy_(std::move(tenancy)),
      spec_(std::move(spec)),
      host_(host),
      base_(std::move(base)),
      epoch_(epoch),
      flops_(CountTrainingFlops(base_.config, base_.lora)),
      // Dropout depends on a token's place in the batch, so there is no random state to restore.
      batcher_(spec_, base_.config.vocab, tenancy_->memory.micro_batch_tokens,
               [this, on_retry = std::move(on_retry)](int64_t tokens) {
                 for (const FlatParameters& layer : model_.parameters.layers) layer.grad.zero_();
                 halved_ = true;
                 on_retry(tokens);
               }),
      writer_(base_, spec_) {}

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(const v1::WorkerCommand& load,
                                                         WorkerHost& host, int64_t epoch,
                                                         OnRetry on_retry) {
  const v1::RunSpec& spec = load.load_run().spec();
  HONE_ASSIGN_OR_RETURN(BaseModel base, OpenBaseModel(spec));
  UseOwnQueue(base.backend.device, /*urgent=*/false);
  HONE_ASSIGN_OR_RETURN(std::shared_ptr<Tenancy> tenancy, host.Admit(load, base));
  const MemoryPlan& memory = tenancy->memory;
  LogInfo("a micro-batch holds up to ", memory.micro_batch_tokens, " tokens");
  if (const int64_t layers = memory.activations.RecomputedLayers(spec.model().seq_len())) {
    LogInfo("a sequence of model.seq_len has ", layers, " of its layers recomputed");
  }
  std::unique_ptr<Trainer> trainer(
      new Trainer(std::move(tenancy), spec, host, std::move(base), epoch, std::move(on_retry)));
  const Backend& backend = trainer->base_.backend;
  HONE_RETURN_IF_ERROR(trainer->loss_inputs_.StartCustom(spec));
  HONE_ASSIGN_OR_RETURN(trainer->model_, TrainedModel::Load(trainer->base_, spec, host));
  HONE_RETURN_IF_ERROR(
      trainer->loss_inputs_.LoadModels(trainer->base_, spec, trainer->model_, host));
  trainer->optimizer_.emplace(spec, backend, trainer->model_.parameters);
  trainer->gradient_sample_ = GradientSample(trainer->model_.parameters);
  HONE_ASSIGN_OR_RETURN(trainer->profiler_, Profiler::Start(spec, backend));
  return trainer;
}

TrainerState Trainer::State(bool with_optimizer) const {
  return {model_.parameters.masters, with_optimizer ? optimizer_->State() : NamedTensors()};
}

absl::Status Trainer::Restore(const v1::RestoreTraining& request) {
  if (request.has_shared_folder()) {
    const bool with_optimizer =
        !(request.has_skip_optimizer() ? request.skip_optimizer() : spec_.ckpt().skip_optimizer());
    const auto turn = host_.TakeTurn(base_.backend);
    const absl::Status read = ReadState(request.shared_folder(), State(with_optimizer));
    // The orchestrator has checked it, but it may have been damaged up to the moment it was read.
    HONE_RETURN_IF_ERROR(CheckpointFolder(request.shared_folder()).Verify(with_optimizer).status());
    HONE_RETURN_IF_ERROR(read);
    model_.AdoptMasters();
  }
  version_.set_epoch(epoch_);
  version_.set_step(request.step());
  return absl::OkStatus();
}

Scorer Trainer::PolicyFor(const v1::Batch& batch) const {
  return {.decoder = model_.decoder.get(),
          .adapter = model_.adapter.get(),
          .temperature = batch.tokens().temperature(),
          .chunk = spec_.model().fused_lm_head_token_chunk_size(),
          .dropout = base_.lora ? base_.lora->dropout : 0,
          .dropout_seed = MixSeed(~spec_.seed(), batch.step())};
}

absl::Status Trainer::Accumulate(const v1::Batch& batch, std::span<const MicroBatch> micro_batches,
                                 StepReport& report) const {
  report = {};
  GradientJob job = loss_inputs_.JobFor(spec_, PolicyFor(batch));
  job.budget = tenancy_->memory.activations;
  TokenValues values;
  HONE_ASSIGN_OR_RETURN(report.metrics,
                        AccumulateGradients(job, batch.tokens(), micro_batches,
                                            spec_.token_export() ? &values : nullptr));
  report.zero_grad_ratio = gradient_sample_.ZeroRatio();
  for (const MicroBatch& micro : micro_batches) {
    const int64_t rows = std::ssize(micro.tokens);
    const int64_t attended = std::reduce(micro.positions.begin(), micro.positions.end(), rows);
    report.rows += rows;
    report.flops += flops_.per_row * rows + flops_.per_attended * attended +
                    flops_.per_target * std::ssize(micro.targets);
  }
  return spec_.token_export() ? ExportTokens(batch, micro_batches, values, spec_.output_dir())
                              : absl::OkStatus();
}

absl::StatusOr<StepReport> Trainer::Train(const v1::Batch& batch, double lr) {
  if (batch.step() != version_.step() + 1) {
    return absl::FailedPreconditionError(
        absl::StrCat("got batch ", batch.step(), " after batch ", version_.step()));
  }
  const auto turn = host_.TakeTurn(base_.backend);
  const Stopwatch watch;
  StepReport report;
  v1::TrainMetrics& metrics = report.metrics;
  HONE_RETURN_IF_ERROR(batcher_.Run(batch.tokens(), [&](std::span<const MicroBatch> micro_batches) {
    return Accumulate(batch, micro_batches, report);
  }));
  // With no gradient, momentum and weight decay alone would still move the weights.
  if (metrics.micro_batches() > 0 &&
      !std::ranges::all_of(IdleSegments(batch.tokens(), spec_), std::identity())) {
    metrics.set_grad_norm(optimizer_->Step(lr));
  }
  if (model_.adapter) model_.adapter->Refresh();
  report.compute_seconds = watch.seconds();
  HONE_RETURN_IF_ERROR(profiler_->EndStep(batch.step()));
  metrics.set_lr(lr);
  if (const auto bytes = base_.backend.PeakBytes()) metrics.set_peak_device_bytes(*bytes);
  if (std::exchange(halved_, false)) metrics.set_micro_batch_tokens(batcher_.tokens());
  report.step = batch.step();
  report.micro_batch_tokens = batcher_.tokens();
  report.peak_flops = base_.backend.PeakFlops();
  version_.set_epoch(epoch_);
  version_.set_step(batch.step());
  return report;
}

absl::StatusOr<v1::BatchEvaluated> Trainer::Evaluate(const v1::Batch& batch) {
  const auto turn = host_.TakeTurn(base_.backend);
  Scorer policy = PolicyFor(batch);
  policy.dropout = 0;
  v1::BatchEvaluated evaluated;
  HONE_RETURN_IF_ERROR(batcher_.Run(batch.tokens(), [&](std::span<const MicroBatch> micro_batches) {
    evaluated = MeasureLoss(policy, batch.tokens(), micro_batches);
    return absl::OkStatus();
  }));
  return evaluated;
}

absl::StatusOr<v1::BatchScored> Trainer::Score(const v1::Batch& batch) {
  const auto turn = host_.TakeTurn(base_.backend);
  std::vector<float> logprobs;
  HONE_RETURN_IF_ERROR(batcher_.Run(batch.tokens(), [&](std::span<const MicroBatch> micro_batches) {
    logprobs = RescoreForest(PolicyFor(batch), batch.tokens(), micro_batches);
    return absl::OkStatus();
  }));
  v1::BatchScored scored;
  scored.set_step(batch.step());
  scored.mutable_logprobs()->Assign(logprobs.begin(), logprobs.end());
  return scored;
}

absl::StatusOr<v1::PublishedWeights> Trainer::Publish(bool served) const {
  if (!served || !Samples(spec_)) {
    v1::PublishedWeights unread;
    *unread.mutable_version() = version_;
    return unread;
  }
  return PublishWeights(model_.parameters.values, version_,
                        WantsWeightsInMemory(spec_) ? tenancy_->in_process.get() : nullptr,
                        std::filesystem::path(spec_.output_dir()) / "broadcasts");
}

void Trainer::Save(const v1::SaveCheckpoint& request, BackgroundWriter::Done done) {
  writer_.Write(State(!spec_.ckpt().weights_only()), request.shared_folder(),
                [version = version_, done = std::move(done)](v1::CheckpointSaved saved) {
                  *saved.mutable_version() = version;
                  done(std::move(saved));
                });
}

absl::Status Trainer::Export(const v1::ExportResult& request) const {
  HONE_RETURN_IF_ERROR(profiler_->EndRun());
  if (!request.has_shared_folder()) return absl::OkStatus();
  const TrainedWeights weights = {base_, spec_, SourceOf(model_.parameters.masters)};
  HONE_RETURN_IF_ERROR(
      SaveTrained(weights, model_.parameters.master_type, request.shared_folder()));
  return request.has_merged_folder() ? SaveMerged(weights, at::kFloat, request.merged_folder())
                                     : absl::OkStatus();
}

}  // namespace hone
