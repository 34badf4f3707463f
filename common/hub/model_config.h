// A decoder's description, read from the config.json of transformers 4 or 5.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace hone {

// RoPE with its scaling (none, linear, llama3 or yarn) already applied.
struct RopeConfig {
  std::vector<float> inverse_frequencies;  // [head_dim / 2], rounded as transformers rounds them
  float attention_factor = 1;              // multiplies the cosines and sines
};

struct ModelConfig {
  std::string model_type;
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t mlp = 0;
  int64_t vocab = 0;
  float norm_epsilon = 0;
  bool tied_embeddings = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  bool nf4 = false;  // the checkpoint holds its layers' matrices as bitsandbytes' NF4
  RopeConfig rope;
};

// Refuses an architecture or a feature that the decoder lacks, and lists the ones that it has.
absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder);

}  // namespace hone
