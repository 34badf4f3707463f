#include "services/trainer/loss_inputs.h"

#include "common/base/status.h"
#include "common/python/custom_loss.h"
#include "common/spec/teacher.h"
#include "common/spec/trained_layout.h"
#include "common/weights/safetensors.h"

namespace hone {
namespace {

// A copy is laid out as the original is, so each rank has the part that it needs.
RangeSource RangesOf(NamedSlices slices, TensorSource untrained) {
  return [slices = std::move(slices), untrained = std::move(untrained)](
             const std::string& name, at::IntArrayRef shape, int64_t begin,
             int64_t count) -> absl::StatusOr<Tensor> {
    if (!slices.contains(name)) {
      HONE_ASSIGN_OR_RETURN(const Tensor whole, untrained(name, shape));
      return whole.flatten().narrow(0, begin, count);
    }
    const TensorSlice& slice = slices.at(name);
    TORCH_CHECK(begin == slice.begin && count == slice.values.numel(), name, " lies elsewhere");
    return slice.values;
  };
}

absl::StatusOr<FrozenModel> FreezeStart(const BaseModel& base, const v1::RunSpec& spec,
                                        const TrainedModel& start, WorkerHost& host,
                                        Shards shards) {
  const TensorSource trained = SourceOf(start.parameters.values);
  const WeightLoader copier = {.backend = base.backend,
                               .source = base.lora ? trained : base.Completed(trained),
                               .shards = shards.hollow() ? &shards : nullptr,
                               .ranges = RangesOf(start.parameters.ValueSlices(), base.source)};
  FrozenModel frozen = {{start.base.decoder}, start.base.shards};
  if (base.lora && StartsAsBase(spec)) return frozen;
  if (base.lora) {
    HONE_ASSIGN_OR_RETURN(static_cast<AdaptedModel&>(frozen),
                          LoadAdapted(frozen.decoder, base.source, *base.lora, copier,
                                      /*side=*/std::nullopt));
  } else {
    const auto turn = host.TakeTurn(base.backend);
    HONE_ASSIGN_OR_RETURN(frozen.decoder, Decoder::Load(base.config, copier));
  }
  frozen.shards.insert(frozen.shards.end(), shards.loaded.begin(), shards.loaded.end());
  for (const FlatParameters& layer : start.parameters.layers) {
    frozen.bytes += static_cast<int64_t>(layer.value.nbytes());
  }
  return frozen;
}

Scorer ScorerOf(const FrozenModel& model, float temperature, const Scorer& policy) {
  return {.decoder = model.decoder.get(),
          .adapter = model.adapter.get(),
          .temperature = temperature,
          .chunk = policy.chunk,
          .shards = model.shards,
          .parallel = policy.parallel,
          .images = policy.images};
}

}  // namespace

absl::Status LossInputs::StartCustom(const v1::RunSpec& spec) {
  if (spec.loss().type() != v1::LOSS_TYPE_CUSTOM) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(custom, CustomLoss::Start(spec));
  return absl::OkStatus();
}

absl::Status LossInputs::LoadModels(const BaseModel& base, const v1::RunSpec& spec,
                                    const TrainedModel& start, WorkerHost& host, const Mesh& mesh) {
  Shards shards = ShardsFor(spec, mesh);
  if (spec.loss().reference_kl() > 0) {
    HONE_ASSIGN_OR_RETURN(reference, FreezeStart(base, spec, start, host, shards));
  }
  if (!HasTeacher(spec)) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const BaseModel stored, OpenTeacher(spec));
  shards.expert_parts = 1;  // they were chosen to fit the student
  HONE_ASSIGN_OR_RETURN(teacher, LoadFrozen(stored, shards, [&] { return host.Teacher(stored); }));
  return absl::OkStatus();
}

GradientJob LossInputs::JobFor(const v1::RunSpec& spec, const Scorer& policy) const {
  GradientJob job = {.spec = spec, .policy = policy, .custom = custom.get()};
  if (reference.decoder) job.reference = ScorerOf(reference, policy.temperature, policy);
  if (teacher.decoder) job.teacher = ScorerOf(teacher, /*temperature=*/1, policy);
  return job;
}

}  // namespace hone
