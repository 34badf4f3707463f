// What a loss consults besides the policy: the reference, the teacher and the user's function.
#pragma once

#include <memory>

#include "services/trainer/gradients.h"
#include "services/trainer/trained_model.h"

namespace hone {

// Each is null unless the spec's loss has that term.
struct LossInputs {
  FrozenModel reference;
  FrozenModel teacher;
  std::shared_ptr<CustomLoss> custom;

  // It takes no weights, so call it first: a mistake in the user's code then shows at once.
  absl::Status StartCustom(const v1::RunSpec& spec);
  // `start` must still hold the weights that the run started from, before any checkpoint.
  absl::Status LoadModels(const BaseModel& base, const v1::RunSpec& spec, const TrainedModel& start,
                          WorkerHost& host, const Mesh& mesh = Mesh::Alone(at::kCPU));

  GradientJob JobFor(const v1::RunSpec& spec, const Scorer& policy) const;
};

}  // namespace hone
