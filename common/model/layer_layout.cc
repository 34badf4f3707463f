#include "common/model/layer_layout.h"

#include "absl/strings/str_cat.h"

namespace hone {
namespace {

std::vector<NamedRows> WithSuffix(std::vector<NamedRows> modules, std::string_view suffix) {
  for (NamedRows& module : modules) module.name += suffix;
  return modules;
}

}  // namespace

Stack FusedModules::Weights() const { return {WithSuffix(modules, ".weight"), columns}; }

Stack FusedModules::Biases() const { return bias ? Stack{WithSuffix(modules, ".bias")} : Stack{}; }

std::string LayerPrefix(int64_t layer) { return absl::StrCat("model.layers.", layer, "."); }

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

}  // namespace hone
