#include "common/spec/layer_sizes.h"

#include <algorithm>

#include "common/hub/model_layout.h"
#include "common/kernels/layouts.h"

namespace hone {
namespace {

// Gives the mixer's whole count.
int64_t CountMixer(const ModelConfig& model, int64_t value_bytes, bool gpu, LayerValues& values) {
  if (const auto& latent = model.latent) {
    const int64_t cached = latent->kv_rank + latent->rotated_dim;
    values.attention_inputs = 2 * (latent->query_rank + cached);
    values.latent_up = model.heads * (latent->plain_dim + latent->rotated_dim + cached);
    values.attention = model.heads * (latent->kv_rank + latent->value_dim);
    const int64_t chosen = latent->index_top_k * 4 / value_bytes;
    return values.attention_inputs + values.latent_up + values.attention + chosen;
  }
  const int64_t q = model.heads * model.head_dim;
  values.attention_inputs =
      (2 + 2 * model.gated_attention) * q + 4 * model.kv_heads * model.head_dim;
  values.attention = (1 + model.gated_attention) * q;
  const auto& net = model.recurrent;
  if (!net) return values.attention_inputs + values.attention;
  const int64_t width = net->value_heads * net->value_dim;
  const int64_t projected = net->channels() + width + 2 * net->value_heads;
  const int64_t attention = values.attention_inputs + values.attention;
  // A chunk's state, and half as much again for the chunks that are not full.
  values.recurrence = 2 * width + width * net->key_dim * 6 / value_bytes / DeltaChunkTokens(gpu);
  values.attention_inputs = std::min(values.attention_inputs, projected);
  values.attention = 0;  // the recurrent layers, which are the larger, have none to let go
  return std::max(attention, projected + values.recurrence);
}

}  // namespace

LayerValues CountLayerValues(const ModelConfig& model, int64_t value_bytes, bool gpu) {
  LayerValues values;
  const int64_t mixer = CountMixer(model, value_bytes, gpu, values);
  const int64_t expert_layers = model.ExpertLayers(model.layers);
  int64_t mlp = values.mlp = expert_layers < model.layers ? 3 * model.mlp : 0;
  if (const auto& experts = model.experts; expert_layers > 0) {
    values.mlp = 3 * experts->shared_width;
    values.experts = 2 * experts->active * experts->width;
    // A pass allows three layers' worth for the one at work, whose experts need four copies of
    // rows.
    const int64_t passing = experts->active * model.hidden;
    mlp = std::max(mlp, values.mlp + values.experts + passing + experts->count * 4 / value_bytes);
  }
  values.all = 6 * model.hidden + mixer + mlp;
  for (int64_t layer = 0; layer < model.layers; ++layer) {
    int64_t outputs = 0;
    for (const FusedModules& fused : LayerModules(model, layer))
      outputs += fused.Weights().Shape()[0];
    values.outputs = std::max(values.outputs, outputs);
  }
  return values;
}

int64_t RecurrentStateBytes(const RecurrentConfig& net, int64_t value_bytes) {
  return net.value_heads * net.key_dim * net.value_dim * 4 +
         (net.conv_width - 1) * net.channels() * value_bytes;
}

}  // namespace hone
