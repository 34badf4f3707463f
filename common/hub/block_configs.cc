#include "common/hub/block_configs.h"

#include <algorithm>
#include <cmath>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/hub/config_fields.h"
#include "common/hub/rope_config.h"

namespace hone {
namespace {

constexpr int64_t kMostExperts = 65535;  // their ids travel in 16 bits

// A list with one of two words for each layer, as whether it is the first. Without it, `rule` says.
absl::StatusOr<std::vector<bool>> LayerKinds(const Json& json, std::string_view key,
                                             std::string_view yes, std::string_view no,
                                             int64_t layers,
                                             absl::FunctionRef<bool(int64_t)> rule) {
  const Json& words = Member(json, key);
  if (!words.is_null() && (!words.is_array() || std::ssize(words) < layers)) {
    return BadInput(key, " must be a list with an entry for each of the ", layers, " layers");
  }
  std::vector<bool> kinds;
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (!words.is_null() && words[layer] != yes && words[layer] != no) {
      return BadInput(key, " has ", Printable(DumpJson(words[layer])), ", and hone has ", yes,
                      " and ", no);
    }
    kinds.push_back(words.is_null() ? rule(layer) : words[layer] == yes);
  }
  return kinds;
}

// As ConfigFields::Size, but it may be 0.
int64_t Count(const Json& json, ConfigFields& fields, std::string_view key, int64_t fallback) {
  return Member(json, key) == 0 ? 0 : fields.Size(key, fallback);
}

// `count_key` is the family's own name for their number, which transformers may have replaced.
ExpertsConfig ExpertSizes(ConfigFields& fields, std::string_view count_key) {
  for (const char* other : {"num_local_experts", "num_experts"}) {
    if (!fields.Has(count_key) && fields.Has(other)) count_key = other;
  }
  return {.count = fields.Size(count_key),
          .active = fields.Size("num_experts_per_tok"),
          .width = fields.Size("moe_intermediate_size")};
}

absl::StatusOr<ExpertsConfig> Checked(ExpertsConfig experts, const ConfigFields& fields) {
  HONE_RETURN_IF_ERROR(fields.status());
  if (experts.count > kMostExperts)
    return BadInput("a layer may have at most ", kMostExperts, " experts");
  if (experts.count % experts.groups != 0 || experts.active_groups > experts.groups ||
      (experts.groups > 1 && experts.count < 2 * experts.groups)) {
    return BadInput(
        "n_group must divide the experts into groups of 2 or more, and be at least topk_group");
  }
  if (experts.active > experts.count / experts.groups * experts.active_groups) {
    return BadInput("num_experts_per_tok is above the number of experts to choose from");
  }
  return experts;
}

absl::StatusOr<std::vector<bool>> IndexSchedule(const Json& json, int64_t layers) {
  ConfigFields fields(json);
  const Json& pattern = Member(json, "index_topk_pattern");
  if (!fields.Has("indexer_types") && pattern.is_string()) {
    absl::StatusOr<std::vector<bool>> read = ReadIndexPattern(pattern.get<std::string>());
    HONE_RETURN_IF_ERROR(WithContext(read.status(), "index_topk_pattern"));
    if (std::ssize(*read) < layers)
      return BadInput("index_topk_pattern needs a letter for each layer");
    read->resize(layers);
    return read;
  }
  const int64_t every = std::max<int64_t>(Count(json, fields, "index_topk_freq", 1), 1);
  const int64_t offset = Count(json, fields, "index_skip_topk_offset", 2);
  HONE_RETURN_IF_ERROR(fields.status());
  return LayerKinds(
      json, fields.Has("indexer_types") ? "indexer_types" : "index_topk_pattern", "full", "shared",
      layers, [&](int64_t layer) { return std::max<int64_t>(layer - offset + 1, 0) % every == 0; });
}

}  // namespace

const Json& TextConfig(const Json& config) {
  const Json& text = Member(config, "text_config");
  return text.is_object() ? text : config;
}

absl::StatusOr<RecurrentConfig> ReadDeltaNet(const Json& json, const ModelConfig& model) {
  ConfigFields fields(json);
  RecurrentConfig net = {.key_heads = fields.Size("linear_num_key_heads", 16),
                         .value_heads = fields.Size("linear_num_value_heads", 32),
                         .key_dim = fields.Size("linear_key_head_dim", 128),
                         .value_dim = fields.Size("linear_value_head_dim", 128),
                         .conv_width = fields.Size("linear_conv_kernel_dim", 4)};
  const int64_t interval = fields.Size("full_attention_interval", 4);
  HONE_RETURN_IF_ERROR(fields.status());
  if (net.value_heads % net.key_heads != 0) {
    return BadInput("linear_num_value_heads must be a multiple of linear_num_key_heads");
  }
  HONE_ASSIGN_OR_RETURN(net.layers, LayerKinds(json, "layer_types", "linear_attention",
                                               "full_attention", model.layers, [&](int64_t layer) {
                                                 return (layer + 1) % interval != 0;
                                               }));
  return net;
}

absl::StatusOr<LatentConfig> ReadLatent(const Json& json, const ModelConfig& model) {
  ConfigFields fields(json);
  LatentConfig latent = {.query_rank = fields.Size("q_lora_rank"),
                         .kv_rank = fields.Size("kv_lora_rank"),
                         .plain_dim = fields.Size("qk_nope_head_dim"),
                         .rotated_dim = fields.Size("qk_rope_head_dim"),
                         .value_dim = fields.Size("v_head_dim"),
                         .index_heads = fields.Size("index_n_heads", 32),
                         .index_dim = fields.Size("index_head_dim", 128),
                         .index_top_k = fields.Size("index_topk", 2048)};
  HONE_RETURN_IF_ERROR(fields.status());
  if (latent.index_dim < latent.rotated_dim)
    return BadInput("index_head_dim is below qk_rope_head_dim");
  HONE_ASSIGN_OR_RETURN(const double gain, ReadScoreGain(json));
  latent.score_scale = static_cast<float>(gain / std::sqrt(latent.plain_dim + latent.rotated_dim));
  HONE_ASSIGN_OR_RETURN(latent.has_indexer, IndexSchedule(json, model.layers));
  if (!latent.has_indexer[0]) return BadInput("the first layer must have an indexer of its own");
  latent.indexes = latent.has_indexer;
  return latent;
}

absl::StatusOr<ExpertsConfig> ReadQwen3Experts(const Json& json, const ModelConfig& model) {
  ConfigFields fields(json);
  ExpertsConfig experts = ExpertSizes(fields, "num_experts");
  experts.normalised = fields.Flag("norm_topk_prob", false);
  const int64_t step = fields.Size("decoder_sparse_step", 1);
  const Json& dense = Member(json, "mlp_only_layers");
  for (int64_t layer = 0; layer < model.layers; ++layer) {
    experts.layers.push_back((layer + 1) % step == 0 &&
                             std::count(dense.begin(), dense.end(), layer) == 0);
  }
  return Checked(std::move(experts), fields);
}

absl::StatusOr<ExpertsConfig> ReadQwen35Experts(const Json& json, const ModelConfig& model) {
  ConfigFields fields(json);
  ExpertsConfig experts = ExpertSizes(fields, "num_experts");
  experts.layers.assign(model.layers, true);
  experts.shared_width = fields.Size("shared_expert_intermediate_size");
  experts.shared_name = "shared_expert";
  experts.shared_gate = experts.normalised = true;
  return Checked(std::move(experts), fields);
}

absl::StatusOr<ExpertsConfig> ReadGlmExperts(const Json& json, const ModelConfig& model) {
  ConfigFields fields(json);
  ExpertsConfig experts = ExpertSizes(fields, "n_routed_experts");
  experts.shared_width = experts.width * fields.Size("n_shared_experts", 1);
  experts.shared_name = "shared_experts";
  experts.sigmoid = true;
  experts.normalised = fields.Flag("norm_topk_prob", true);
  experts.scale = static_cast<float>(fields.Positive("routed_scaling_factor", 2.5));
  experts.groups = fields.Size("n_group", 1);
  experts.active_groups = fields.Size("topk_group", 1);
  const int64_t dense = Count(json, fields, "first_k_dense_replace", 3);
  HONE_ASSIGN_OR_RETURN(experts.layers,
                        LayerKinds(json, "mlp_layer_types", "sparse", "dense", model.layers,
                                   [&](int64_t layer) { return layer >= dense; }));
  return Checked(std::move(experts), fields);
}

absl::StatusOr<VisionConfig> ReadVision(const Json& json, const ModelConfig& model) {
  const Json& tower = Member(json, "vision_config");
  ConfigFields fields(tower);
  ConfigFields rope(Member(tower, "rope_parameters"));
  ConfigFields tokens(json);
  const VisionConfig vision = {
      .layers = fields.Size("depth", 27),
      .hidden = fields.Size("hidden_size", 1152),
      .heads = fields.Size("num_heads", 16),
      .mlp = fields.Size("intermediate_size", 4304),
      .patch = fields.Size("patch_size", 16),
      .frames = fields.Size("temporal_patch_size", 2),
      .merge = fields.Size("spatial_merge_size", 2),
      .positions = fields.Size("num_position_embeddings", 2304),
      .rope_theta = rope.Positive("rope_theta", 10000),
      .image_token = static_cast<int32_t>(Count(json, tokens, "image_token_id", 248056))};
  const bool usual = fields.Size("in_channels", 3) == 3 &&
                     fields.Size("out_hidden_size", model.hidden) == model.hidden &&
                     fields.Text("hidden_act", "gelu_pytorch_tanh") == "gelu_pytorch_tanh";
  for (const ConfigFields* each : {&fields, &rope, &tokens}) HONE_RETURN_IF_ERROR(each->status());
  if (usual && vision.hidden % (4 * vision.heads) == 0) return vision;
  return BadInput("vision_config must have 3 channels, gelu_pytorch_tanh, heads whose size is a ",
                  "multiple of 4, and the language model's hidden_size as its out_hidden_size");
}

absl::StatusOr<std::vector<bool>> ReadIndexPattern(std::string_view pattern) {
  std::vector<bool> full;
  for (const char letter : absl::AsciiStrToUpper(pattern)) {
    if (letter != 'F' && letter != 'S')
      return BadInput("it must be made of F and S, not ", Quoted(pattern));
    full.push_back(letter == 'F');
  }
  return full;
}

}  // namespace hone
