#include "services/trainer/trainer.h"

#include <algorithm>

#include "common/base/random.h"
#include "common/base/status.h"
#include "common/kernels/device_queue.h"
#include "common/service/log.h"
#include "common/spec/resolve.h"
#include "common/weights/hugging_face.h"
#include "common/weights/safetensors.h"
#include "services/trainer/token_export.h"

namespace hone {

Trainer::Trainer(v1::RunSpec spec, WorkerHost& host, BaseModel base, int64_t epoch)
    : spec_(std::move(spec)),
      host_(host),
      base_(std::move(base)),
      epoch_(epoch),
      memory_(host.Plan(base_, spec_)),
      writer_(base_, spec_) {}

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(const v1::RunSpec& spec, WorkerHost& host,
                                                         int64_t epoch) {
  HONE_ASSIGN_OR_RETURN(BaseModel base, OpenBaseModel(spec));
  UseOwnQueue(base.backend.device, /*urgent=*/false);
  std::unique_ptr<Trainer> trainer(new Trainer(spec, host, std::move(base), epoch));
  const Backend& backend = trainer->base_.backend;
  LogInfo("a micro-batch holds up to ", trainer->memory_.micro_batch_tokens, " tokens");
  if (const int64_t layers =
          trainer->memory_.activations.RecomputedLayers(spec.model().seq_len())) {
    LogInfo("a sequence of model.seq_len has ", layers, " of its layers recomputed");
  }
  HONE_RETURN_IF_ERROR(trainer->loss_inputs_.StartCustom(spec));
  HONE_ASSIGN_OR_RETURN(trainer->model_, TrainedModel::Load(trainer->base_, spec, host));
  HONE_RETURN_IF_ERROR(
      trainer->loss_inputs_.LoadModels(trainer->base_, spec, trainer->model_, host));
  trainer->optimizer_.emplace(spec, backend, trainer->model_.parameters);
  HONE_ASSIGN_OR_RETURN(trainer->profiler_, Profiler::Start(spec, backend));
  return trainer;
}

TrainerState Trainer::State(bool with_optimizer) const {
  return {model_.parameters.masters, with_optimizer ? optimizer_->State() : NamedTensors()};
}

absl::Status Trainer::Restore(const v1::RestoreTraining& request) {
  if (request.has_shared_folder()) {
    const auto turn = host_.TakeTurn(base_.backend);
    HONE_RETURN_IF_ERROR(ReadState(request.shared_folder(), State(!spec_.ckpt().skip_optimizer())));
    model_.AdoptMasters();
  }
  version_.set_epoch(epoch_);
  version_.set_step(request.step());
  return absl::OkStatus();
}

absl::StatusOr<std::vector<MicroBatch>> Trainer::Pack(const v1::Batch& batch) const {
  // The export shows the samples that give no gradient too.
  return PackBatch(batch.tokens(), memory_.micro_batch_tokens, base_.config.vocab, spec_.packing(),
                   spec_.token_export() ? std::vector<bool>(batch.tokens().segments_size())
                                        : IdleSegments(batch.tokens(), spec_));
}

Scorer Trainer::PolicyFor(const v1::Batch& batch) const {
  return {.decoder = model_.decoder.get(),
          .adapter = model_.adapter.get(),
          .temperature = batch.tokens().temperature(),
          .chunk = spec_.model().fused_lm_head_token_chunk_size(),
          .dropout = base_.lora ? base_.lora->dropout : 0,
          .dropout_seed = MixSeed(~spec_.seed(), batch.step())};
}

absl::StatusOr<v1::TrainMetrics> Trainer::Train(const v1::Batch& batch, double lr) {
  if (batch.step() != version_.step() + 1) {
    return absl::FailedPreconditionError(
        absl::StrCat("got batch ", batch.step(), " after batch ", version_.step()));
  }
  HONE_ASSIGN_OR_RETURN(const std::vector<MicroBatch> micro_batches, Pack(batch));
  const auto turn = host_.TakeTurn(base_.backend);
  GradientJob job = loss_inputs_.JobFor(spec_, PolicyFor(batch));
  job.budget = memory_.activations;
  TokenValues values;
  HONE_ASSIGN_OR_RETURN(v1::TrainMetrics metrics,
                        AccumulateGradients(job, batch.tokens(), micro_batches,
                                            spec_.token_export() ? &values : nullptr));
  if (spec_.token_export()) {
    HONE_RETURN_IF_ERROR(ExportTokens(batch, micro_batches, values, spec_.output_dir()));
  }
  // With no gradient, momentum and weight decay alone would still move the weights.
  if (!micro_batches.empty() &&
      !std::ranges::all_of(IdleSegments(batch.tokens(), spec_), std::identity())) {
    metrics.set_grad_norm(optimizer_->Step(lr));
  }
  if (model_.adapter) model_.adapter->Refresh();
  HONE_RETURN_IF_ERROR(profiler_->EndStep(batch.step()));
  metrics.set_lr(lr);
  if (const auto bytes = base_.backend.PeakBytes()) metrics.set_peak_device_bytes(*bytes);
  version_.set_epoch(epoch_);
  version_.set_step(batch.step());
  return metrics;
}

absl::StatusOr<v1::BatchEvaluated> Trainer::Evaluate(const v1::Batch& batch) const {
  HONE_ASSIGN_OR_RETURN(const std::vector<MicroBatch> micro_batches, Pack(batch));
  const auto turn = host_.TakeTurn(base_.backend);
  Scorer policy = PolicyFor(batch);
  policy.dropout = 0;
  return MeasureLoss(policy, batch.tokens(), micro_batches);
}

absl::StatusOr<v1::BatchScored> Trainer::Score(const v1::Batch& batch) const {
  HONE_ASSIGN_OR_RETURN(const std::vector<MicroBatch> micro_batches, Pack(batch));
  const auto turn = host_.TakeTurn(base_.backend);
  const std::vector<float> logprobs =
      RescoreForest(PolicyFor(batch), batch.tokens(), micro_batches);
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
  const bool in_memory = spec_.weight_broadcast().type() == v1::WEIGHT_BROADCAST_TYPE_AUTO &&
                         spec_.placement() == v1::PLACEMENT_COLOCATED;
  return PublishWeights(model_.parameters.values, version_,
                        in_memory ? host_.in_process() : nullptr,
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
