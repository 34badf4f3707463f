// A model's tensors under their Hugging Face names, and which of them are stored together.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "common/hub/model_config.h"

namespace hone {

inline constexpr char kEmbeddingName[] = "model.embed_tokens.weight";
inline constexpr char kHeadName[] = "lm_head.weight";

using TensorShapes = std::map<std::string, std::vector<int64_t>>;

struct NamedRows {
  std::string name;
  int64_t rows = 0;
};

// Tensors that are stored one after another, so that one product serves them all. With no parts it
// stands for a weight that the model lacks.
struct Stack {
  std::vector<NamedRows> parts;
  int64_t columns = 0;  // 0 for vectors
  bool exact = false;   // it is used in fp32, whatever the model's type

  std::vector<int64_t> Shape(int64_t rows) const;
  std::vector<int64_t> Shape() const;
};

enum Site { kQkv, kAttentionOutput, kGateUp, kDown, kSiteCount };

// Modules that read the same input, and so share one product.
struct FusedModules {
  std::vector<NamedRows> modules;
  int64_t columns = 0;
  bool bias = false;

  Stack Weights() const;
  Stack Biases() const;
};

std::array<FusedModules, kSiteCount> LayerModules(const ModelConfig& config, int64_t layer);

// The norms before attention, before the MLP, of q and of k. Then each site's weights and biases.
inline constexpr int kLayerNorms = 4;
std::vector<Stack> LayerStacks(const ModelConfig& config, int64_t layer);

// The embedding, the last norm, and the head unless it is tied.
std::array<Stack, 3> OuterStacks(const ModelConfig& config);

TensorShapes ModelTensors(const ModelConfig& config);

// Every layer's linear modules, with the shapes of their matrices.
TensorShapes Projections(const ModelConfig& config);

}  // namespace hone
