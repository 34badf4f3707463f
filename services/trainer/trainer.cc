#include "services/trainer/trainer.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/model/random_init.h"
#include "common/weights/hugging_face.h"
#include "services/trainer/gradients.h"

namespace hone {
namespace {

// Past these a larger micro-batch is no faster.
constexpr int64_t kCpuMicroBatchTokens = 1024;
constexpr int64_t kGpuMicroBatchTokens = 32768;

// Saved activations get a third of the free memory. The rest is for the KV cache and the logits.
int64_t ChooseMicroBatchTokens(const BaseModel& base) {
  const int64_t token_bytes = base.config.layers * DecoderLayer::SavedValuesPerToken(base.config) *
                              base.backend.value_bytes();
  return std::clamp<int64_t>(
      base.backend.FreeBytes() / 3 / token_bytes, 1,
      base.backend.device.is_cpu() ? kCpuMicroBatchTokens : kGpuMicroBatchTokens);
}

}  // namespace

Trainer::Trainer(v1::RunSpec spec, WorkerHost& host, BaseModel base, int64_t epoch)
    : spec_(std::move(spec)), host_(host), base_(std::move(base)), epoch_(epoch) {}

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(const v1::RunSpec& spec, WorkerHost& host,
                                                         int64_t epoch) {
  HONE_ASSIGN_OR_RETURN(BaseModel base, OpenBaseModel(spec));
  std::unique_ptr<Trainer> trainer(new Trainer(spec, host, std::move(base), epoch));
  HONE_RETURN_IF_ERROR(trainer->LoadWeights());
  trainer->optimizer_.emplace(spec.optim(), trainer->parameters_.layers);
  trainer->micro_batch_tokens_ = spec.max_micro_batch_tokens() > 0
                                     ? spec.max_micro_batch_tokens()
                                     : ChooseMicroBatchTokens(trainer->base_);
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
  if (!micro_batches.empty()) metrics.set_grad_norm(optimizer_->Step());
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
  if (!adapter_) return SaveModel(parameters_.masters, base_.folder, folder);
  const v1::ModelSpec& model = spec_.model();
  return SavePeftAdapter(
      parameters_.masters,
      {model.name(), model.revision(), model.lora().rank(), model.lora().alpha()}, base_.config,
      folder);
}

}  // namespace hone
