// How many values a layer keeps for each token, by the parts that can be recomputed.
#pragma once

#include "common/hub/model_config.h"

namespace hone {

// Where a model has several kinds of layer, each is the most that any kind has.
struct LayerValues {
  int64_t all = 0;
  int64_t attention_inputs = 0;
  int64_t attention = 0;
  int64_t mlp = 0;
  int64_t latent_up = 0;
  int64_t experts = 0;
  int64_t recurrence = 0;
  int64_t outputs = 0;  // of the linear products, which DoRA keeps too
};

LayerValues CountLayerValues(const ModelConfig& model, int64_t value_bytes, bool gpu);

// One layer's, for one sequence.
int64_t RecurrentStateBytes(const RecurrentConfig& net, int64_t value_bytes);

}  // namespace hone
