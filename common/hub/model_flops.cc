#include "common/hub/model_flops.h"

namespace hone {

TrainingFlops CountTrainingFlops(const ModelConfig& model,
                                 const std::optional<AdapterLayout>& lora) {
  // A forward pass is 2 for each weight. The backward pass is as much again for the input, and
  // once more if the weight is trained.
  const auto per_weight = [&](const std::string& module) {
    return !lora || lora->saved.contains(module) ? 6.0 : 4.0;
  };
  TrainingFlops flops = {.per_target = per_weight("lm_head") * model.vocab * model.hidden,
                         .per_attended = 12.0 * model.layers * model.heads * model.head_dim};
  for (const auto& [module, shape] : Projections(model)) {
    flops.per_row += per_weight(module) * shape[0] * shape[1];
    if (lora && lora->adapted.contains(module)) {
      flops.per_row += 6.0 * lora->rank * (shape[0] + shape[1]);
    }
  }
  return flops;
}

}  // namespace hone
