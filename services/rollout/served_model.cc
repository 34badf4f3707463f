#include "services/rollout/served_model.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/hub/peft_folder.h"
#include "common/spec/run_sizes.h"
#include "common/weights/base_weights.h"
#include "common/weights/hugging_face.h"

namespace hone {

absl::StatusOr<AdaptedModel> WithAdapterFolder(std::shared_ptr<const Decoder> frozen,
                                               const TensorSource& base,
                                               const std::filesystem::path& adapter) {
  const Backend backend = frozen->backend();
  HONE_ASSIGN_OR_RETURN(const AdapterLayout layout, ReadAdapterLayout(adapter, frozen->config()));
  HONE_ASSIGN_OR_RETURN(const TensorSource tensors,
                        OpenAdapter(adapter, layout, frozen->config(), base));
  return LoadAdapted(std::move(frozen), base, layout, {backend, tensors}, StackSide::kAbove);
}

absl::StatusOr<AdaptedModel> LoadModelFolder(const Backend& backend,
                                             const std::filesystem::path& model, bool nf4,
                                             const std::optional<std::filesystem::path>& adapter) {
  HONE_ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfig(model));
  HONE_ASSIGN_OR_RETURN(const BaseWeights base, OpenBaseWeights(model, config, backend, nf4));
  HONE_ASSIGN_OR_RETURN(
      std::shared_ptr<const Decoder> frozen,
      Decoder::Load(config,
                    {.backend = backend, .source = base.source, .quantized = base.quantized}));
  if (!adapter) return AdaptedModel{std::move(frozen)};
  return WithAdapterFolder(std::move(frozen), base.source, *adapter);
}

SchedulerLimits PlanServing(const Decoder& decoder, const v1::RunSpec& spec) {
  const Backend& backend = decoder.backend();
  const bool gpu = backend.device.is_cuda();
  const std::optional<AdapterLayout> nothing_trained;
  const std::optional<ModelConfig> no_teacher;
  const RunSizes sizes(decoder.config(), nothing_trained, no_teacher, spec, backend.value_bytes(),
                       gpu);
  // A CPU's memory is the whole machine's.
  const int64_t usable = backend.FreeBytes() / 4 * (gpu ? 3 : 2) / spec.rollout().replicas();
  const int64_t seq_len = spec.model().seq_len();
  const int64_t running =
      std::clamp<int64_t>(usable / 16 / sizes.SampledLogits(1), 1, gpu ? 1024 : 256);
  const int64_t prefill =
      std::clamp<int64_t>(usable / 16 / sizes.LayerToken(), 1, gpu ? 16384 : 512);
  const int64_t step =
      sizes.SampledLogits(running) + std::max(prefill, seq_len) * sizes.LayerToken();
  // As many again may be between turns. The bound keeps a tiny model's list of pages short.
  const int64_t wanted = 2 * running * (CeilDiv<int64_t>(seq_len, kPageTokens) + 1);
  const int64_t cache = std::max(usable - step, usable / 2);
  // A sequence may have a prompt to itself, which has a state too.
  const int64_t states =
      sizes.State() == 0 ? 0 : std::clamp<int64_t>(cache / 2 / sizes.State(), 2, 2 * running);
  const int64_t fitting = (cache - states * sizes.State()) / sizes.Page();
  return {.pages = static_cast<int32_t>(std::clamp<int64_t>(std::min(wanted, fitting), 2, 1 << 22)),
          .running_sequences = static_cast<int32_t>(running),
          .prefill_tokens = static_cast<int32_t>(prefill),
          .steps_in_flight = StepsInFlight(backend),
          .states = static_cast<int32_t>(states)};
}

}  // namespace hone
