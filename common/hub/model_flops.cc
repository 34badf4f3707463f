#include "common/hub/model_flops.h"

namespace hone {

TrainingFlops CountTrainingFlops(const ModelConfig& model,
                                 const std::optional<AdapterLayout>& lora) {
  // A forward pass is 2 for each weight. The backward pass is as much again for the input, and
  // once more if the weight is trained.
  const auto per_weight = [&](const std::string& module) {
    return !lora || lora->saved.contains(module) ? 6.0 : 4.0;
  };
  const auto per_matrix = [&](const std::string& module, int64_t rows, int64_t columns) {
    const bool adapted = lora && lora->adapted.contains(module);
    return per_weight(module) * rows * columns +
           (adapted ? 6.0 * lora->rank * (rows + columns) : 0);
  };
  const int64_t recurrent = model.RecurrentLayers(model.layers);
  const auto& latent = model.latent;
  const int64_t head =
      latent ? latent->plain_dim + latent->rotated_dim + latent->value_dim : 2 * model.head_dim;
  TrainingFlops flops = {.per_target = per_weight("lm_head") * model.vocab * model.hidden,
                         .per_attended = 6.0 * (model.layers - recurrent) * model.heads * head};
  for (const auto& [module, shape] : Projections(model)) {
    if (!module.starts_with(kTowerPrefix)) flops.per_row += per_matrix(module, shape[0], shape[1]);
  }
  // A token reads the state twice, and adds to it once.
  if (const auto& net = model.recurrent) {
    flops.per_row += 18.0 * recurrent * net->value_heads * net->key_dim * net->value_dim;
  }
  for (int64_t layer = 0; layer < model.layers; ++layer) {
    for (const Stack& stack : ExpertStacks(model, layer)) {
      if (stack.parts.empty()) continue;
      flops.per_row += model.experts->active *
                       per_matrix(ExpertsModule(model, layer), stack.columns, stack.further[0]);
    }
  }
  return flops;
}

}  // namespace hone
