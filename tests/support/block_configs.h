// Tiny models with recurrent layers, experts or latent attention.
#pragma once

#include "tests/support/tensors.h"

namespace hone {

inline ModelConfig WithExperts(ModelConfig config) {
  config.experts = {.layers = std::vector(config.layers, true),
                    .count = 16,
                    .active = 3,
                    .width = 64,
                    .shared_width = 64,
                    .shared_name = "shared_expert",
                    .shared_gate = true,
                    .normalised = true};
  return config;
}

// A GPU's own kernel takes only heads of 128.
inline ModelConfig RecurrentTinyConfig() {
  ModelConfig config = TinyConfig();
  const bool cpu = TestBackend().device.is_cpu();
  config.layers = 3;
  config.gated_attention = true;
  config.recurrent = {{true, false, true}, 2, 4, cpu ? 12 : 128, cpu ? 20 : 128, 4};
  config.rope.inverse_frequencies.resize(config.head_dim / 4);
  return config;
}

inline ModelConfig LatentTinyConfig() {
  ModelConfig config = TinyConfig();
  config.latent = {.query_rank = 24,
                   .kv_rank = 16,
                   .plain_dim = 8,
                   .rotated_dim = config.head_dim,
                   .value_dim = 16,
                   .score_scale = 0.2,
                   .index_heads = 24,
                   .index_dim = config.head_dim + 8,
                   // In bf16, rounding would change which keys are chosen.
                   .index_top_k = TestBackend().device.is_cpu() ? 10 : 1000,
                   .has_indexer = {true, false},
                   .indexes = {true, false}};
  return config;
}

// Its states decay slowly, so that one that is lost or stale shows.
inline std::shared_ptr<const Decoder> DecoderOf(const ModelConfig& config, uint64_t seed,
                                                const Backend& backend = TestBackend()) {
  const auto weights = [source = RandomModel(backend, seed)](const std::string& name,
                                                             at::IntArrayRef shape) -> Tensor {
    return source(name, shape).value() * (name.ends_with("A_log")           ? -3
                                          : name.ends_with("conv1d.weight") ? 25
                                          : shape.size() > 1                ? 5
                                                                            : 1);
  };
  return Decoder::Load(config, {backend, weights}).value();
}

inline std::shared_ptr<Adapter> AdapterOf(const ModelConfig& config, uint64_t seed) {
  std::shared_ptr<Adapter> adapter =
      Adapter::Load(config, {.rank = 8, .scale = 0.5}, {TestBackend(), LargeRandomWeights(seed)})
          .value();
  adapter->Refresh();
  return adapter;
}

}  // namespace hone
