#include "services/trainer/trainer.h"

#include "common/base/status.h"
#include "common/kernels/device_queue.h"
#include "common/model/random_init.h"
#include "common/service/log.h"
#include "common/weights/hugging_face.h"
#include "services/trainer/gradients.h"

namespace hone {

Trainer::Trainer(v1::RunSpec spec, WorkerHost& host, BaseModel base, int64_t epoch)
    : spec_(std::move(spec)), host_(host), base_(std::move(base)), epoch_(epoch) {}

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(const v1::RunSpec& spec, WorkerHost& host,
                                                         int64_t epoch) {
  HONE_ASSIGN_OR_RETURN(BaseModel base, OpenBaseModel(spec));
  std::unique_ptr<Trainer> trainer(new Trainer(spec, host, std::move(base), epoch));
  const Backend& backend = trainer->base_.backend;
  UseOwnQueue(backend.device, /*urgent=*/false);
  trainer->micro_batch_tokens_ = host.Plan(trainer->base_, spec).micro_batch_tokens;
  LogInfo("a micro-batch holds up to ", trainer->micro_batch_tokens_, " tokens");
  HONE_RETURN_IF_ERROR(trainer->LoadWeights());
  trainer->optimizer_.emplace(spec, backend, trainer->parameters_);
  HONE_ASSIGN_OR_RETURN(trainer->profiler_, Profiler::Start(spec, backend));
  return trainer;
}

absl::Status Trainer::LoadWeights() {
  if (!base_.lora) {
    const auto turn = host_.TakeTurn(base_.backend);
    HONE_ASSIGN_OR_RETURN(decoder_,
                          Decoder::Load(base_.config, {base_.backend, base_.source, &parameters_}));
    return absl::OkStatus();
  }
  HONE_ASSIGN_OR_RETURN(decoder_, host_.Frozen(base_));
  HONE_ASSIGN_OR_RETURN(adapter_,
                        Adapter::Load(base_.config, *base_.lora,
                                      {base_.backend, FreshAdapter(spec_.seed()), &parameters_}));
  decoder_->Carry(*adapter_, StackSide::kBelow);
  return absl::OkStatus();
}

absl::StatusOr<v1::TrainMetrics> Trainer::Train(const v1::Batch& batch) {
  if (batch.step() != version_.step() + 1) {
    return absl::FailedPreconditionError(
        absl::StrCat("got batch ", batch.step(), " after batch ", version_.step()));
  }
  HONE_ASSIGN_OR_RETURN(const std::vector<MicroBatch> micro_batches,
                        PackBatch(batch.tokens(), micro_batch_tokens_, base_.config.vocab));
  const auto turn = host_.TakeTurn(base_.backend);
  v1::TrainMetrics metrics = AccumulateGradients(
      {*decoder_, adapter_.get(), spec_, batch.tokens().temperature()}, micro_batches);
  // With no gradient, momentum and weight decay alone would still move the weights.
  if (!micro_batches.empty()) metrics.set_grad_norm(optimizer_->Step(spec_.optim().lr()));
  if (adapter_) adapter_->Restack();
  HONE_RETURN_IF_ERROR(profiler_->EndStep(batch.step()));
  metrics.set_lr(spec_.optim().lr());
  if (const auto bytes = base_.backend.PeakBytes()) metrics.set_peak_device_bytes(*bytes);
  version_.set_epoch(epoch_);
  version_.set_step(batch.step());
  return metrics;
}

absl::StatusOr<v1::PublishedWeights> Trainer::Publish() const {
  const bool in_memory = spec_.weight_broadcast().type() == v1::WEIGHT_BROADCAST_TYPE_AUTO &&
                         spec_.placement() == v1::PLACEMENT_COLOCATED;
  return PublishWeights(parameters_.values, version_, in_memory ? host_.in_process() : nullptr,
                        std::filesystem::path(spec_.output_dir()) / "broadcasts");
}

absl::Status Trainer::Export(const std::filesystem::path& folder) const {
  HONE_RETURN_IF_ERROR(profiler_->EndRun());
  if (!adapter_) return SaveModel(parameters_.masters, base_.folder, folder);
  const v1::ModelSpec& model = spec_.model();
  return SavePeftAdapter(
      parameters_.masters,
      {model.name(), model.revision(), model.lora().rank(), model.lora().alpha()}, base_.config,
      folder);
}

}  // namespace hone
