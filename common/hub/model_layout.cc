#include "common/hub/model_layout.h"

#include "absl/strings/str_cat.h"

namespace hone {
namespace {

std::vector<NamedRows> WithSuffix(std::vector<NamedRows> modules, std::string_view suffix) {
  for (NamedRows& module : modules) module.name += suffix;
  return modules;
}

std::string LayerPrefix(int64_t layer) { return absl::StrCat("model.layers.", layer, "."); }

void AddShapes(const Stack& stack, TensorShapes& shapes) {
  for (const NamedRows& part : stack.parts) shapes[part.name] = stack.Shape(part.rows);
}

}  // namespace

std::vector<int64_t> Stack::Shape(int64_t rows) const {
  return columns == 0 ? std::vector{rows} : std::vector{rows, columns};
}

std::vector<int64_t> Stack::Shape() const {
  int64_t rows = 0;
  for (const NamedRows& part : parts) rows += part.rows;
  return Shape(rows);
}

Stack FusedModules::Weights() const { return {WithSuffix(modules, ".weight"), columns}; }

Stack FusedModules::Biases() const { return bias ? Stack{WithSuffix(modules, ".bias")} : Stack{}; }

std::array<FusedModules, kSiteCount> LayerModules(const ModelConfig& config, int64_t layer) {
  const std::string attention = LayerPrefix(layer) + "self_attn.";
  const std::string mlp = LayerPrefix(layer) + "mlp.";
  const int64_t q = config.heads * config.head_dim;
  const int64_t kv = config.kv_heads * config.head_dim;
  std::array<FusedModules, kSiteCount> sites;
  sites[kQkv] = {
      {{attention + "q_proj", q}, {attention + "k_proj", kv}, {attention + "v_proj", kv}},
      config.hidden,
      config.qkv_bias};
  sites[kAttentionOutput] = {{{attention + "o_proj", config.hidden}}, q, config.output_bias};
  sites[kGateUp] = {{{mlp + "gate_proj", config.mlp}, {mlp + "up_proj", config.mlp}},
                    config.hidden,
                    config.mlp_bias};
  sites[kDown] = {{{mlp + "down_proj", config.hidden}}, config.mlp, config.mlp_bias};
  return sites;
}

std::vector<Stack> LayerStacks(const ModelConfig& config, int64_t layer) {
  const auto norm = [&](const char* name, int64_t size) {
    return Stack{{{absl::StrCat(LayerPrefix(layer), name, ".weight"), size}}};
  };
  std::vector<Stack> stacks = {
      norm("input_layernorm", config.hidden), norm("post_attention_layernorm", config.hidden),
      config.qk_norm ? norm("self_attn.q_norm", config.head_dim) : Stack{},
      config.qk_norm ? norm("self_attn.k_norm", config.head_dim) : Stack{}};
  for (const FusedModules& fused : LayerModules(config, layer)) {
    stacks.push_back(fused.Weights());
    stacks.push_back(fused.Biases());
  }
  return stacks;
}

std::array<Stack, 3> OuterStacks(const ModelConfig& config) {
  const auto table = [&](const char* name) { return Stack{{{name, config.vocab}}, config.hidden}; };
  return {table(kEmbeddingName), Stack{{{"model.norm.weight", config.hidden}}},
          config.tied_embeddings ? Stack{} : table(kHeadName)};
}

TensorShapes ModelTensors(const ModelConfig& config) {
  TensorShapes shapes;
  for (const Stack& stack : OuterStacks(config)) AddShapes(stack, shapes);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    for (const Stack& stack : LayerStacks(config, layer)) AddShapes(stack, shapes);
  }
  return shapes;
}

TensorShapes Projections(const ModelConfig& config) {
  TensorShapes shapes;
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    for (const FusedModules& fused : LayerModules(config, layer)) {
      AddShapes({fused.modules, fused.columns}, shapes);
    }
  }
  return shapes;
}

}  // namespace hone
