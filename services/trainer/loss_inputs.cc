#include "services/trainer/loss_inputs.h"

#include "common/base/status.h"
#include "common/python/custom_loss.h"
#include "common/spec/teacher.h"
#include "common/spec/trained_layout.h"
#include "common/weights/safetensors.h"

namespace hone {
namespace {

absl::StatusOr<AdaptedModel> FreezeStart(const BaseModel& base, const v1::RunSpec& spec,
                                         const TrainedModel& start, WorkerHost& host) {
  const WeightLoader copier = {base.backend, SourceOf(start.parameters.values)};
  AdaptedModel frozen;
  if (!base.lora) {
    const auto turn = host.TakeTurn(base.backend);
    HONE_ASSIGN_OR_RETURN(frozen.decoder, Decoder::Load(base.config, copier));
    return frozen;
  }
  HONE_ASSIGN_OR_RETURN(frozen.decoder, host.Frozen(base));
  if (StartsAsBase(spec)) return frozen;
  return LoadAdapted(frozen.decoder, base.source, *base.lora, copier, /*side=*/std::nullopt);
}

}  // namespace

absl::Status LossInputs::StartCustom(const v1::RunSpec& spec) {
  if (spec.loss().type() != v1::LOSS_TYPE_CUSTOM) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(custom, CustomLoss::Start(spec));
  return absl::OkStatus();
}

absl::Status LossInputs::LoadModels(const BaseModel& base, const v1::RunSpec& spec,
                                    const TrainedModel& start, WorkerHost& host) {
  if (spec.loss().reference_kl() > 0) {
    HONE_ASSIGN_OR_RETURN(reference, FreezeStart(base, spec, start, host));
  }
  if (!HasTeacher(spec)) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const BaseModel stored, OpenTeacher(spec));
  HONE_ASSIGN_OR_RETURN(teacher, host.Teacher(stored));
  return absl::OkStatus();
}

GradientJob LossInputs::JobFor(const v1::RunSpec& spec, const Scorer& policy) const {
  GradientJob job = {.spec = spec, .policy = policy, .custom = custom.get()};
  if (reference.decoder) {
    job.reference =
        Scorer{reference.decoder.get(), reference.adapter.get(), policy.temperature, policy.chunk};
  }
  if (teacher) job.teacher = Scorer{.decoder = teacher.get(), .chunk = policy.chunk};
  return job;
}

}  // namespace hone
