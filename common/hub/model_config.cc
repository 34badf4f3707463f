#include "common/hub/model_config.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/base/json.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/hub/config_fields.h"
#include "common/hub/rope_config.h"

namespace hone {
namespace {

// What sets a family apart. An unset bias follows the config's `attention_bias` or `mlp_bias`.
struct Family {
  std::string_view model_type;
  std::string_view architecture;
  std::optional<bool> qkv_bias;
  std::optional<bool> output_bias;
  std::optional<bool> mlp_bias;
  bool qk_norm = false;
  std::optional<int64_t> default_head_dim;  // unset: hidden / heads
  bool may_slide = false;
};

constexpr std::array kFamilies = {
    Family{.model_type = "llama", .architecture = "LlamaForCausalLM"},
    Family{.model_type = "qwen2",
           .architecture = "Qwen2ForCausalLM",
           .qkv_bias = true,
           .output_bias = false,
           .mlp_bias = false,
           .may_slide = true},
    Family{.model_type = "qwen3",
           .architecture = "Qwen3ForCausalLM",
           .mlp_bias = false,
           .qk_norm = true,
           .default_head_dim = 128,
           .may_slide = true},
};

absl::StatusOr<Family> FindFamily(const Json& json) {
  ConfigFields fields(json);
  const std::string model_type = fields.Text("model_type", "");
  const Json& names = Member(json, "architectures");
  const bool named = names.is_array() && !names.empty() && names[0].is_string();
  const std::string architecture = named ? names[0].get<std::string>() : "";
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type &&
        (!named || absl::EqualsIgnoreCase(family.architecture, architecture))) {
      return family;
    }
  }
  const auto describe = [](std::string* out, const Family& family) {
    absl::StrAppend(out, family.model_type, " (", family.architecture, ")");
  };
  return BadInput("unsupported architecture: model_type ", Quoted(model_type),
                  named ? absl::StrCat(" as ", Quoted(architecture)) : "", "; hone supports ",
                  absl::StrJoin(kFamilies, ", ", describe));
}

bool UsesSlidingWindow(const Json& json, int64_t layers) {
  if (const Json& types = Member(json, "layer_types"); types.is_array()) {
    return std::ranges::any_of(types, [](const Json& type) { return type != "full_attention"; });
  }
  // An absent window has a default, and a null one is off.
  const bool off = json.contains("sliding_window") && json["sliding_window"].is_null();
  const Json& first = Member(json, "max_window_layers");
  return Member(json, "use_sliding_window") == true && !off &&
         (first.is_number() ? first.get<int64_t>() : 28) < layers;
}

// Whether the checkpoint is in NF4, the one quantized form that hone reads.
absl::StatusOr<bool> IsStoredInNf4(const Json& quantization) {
  if (quantization.empty()) return false;
  ConfigFields fields(quantization);
  const bool four_bits = fields.Flag("load_in_4bit", false);
  const bool eight_bits = fields.Flag("load_in_8bit", false);
  // As in transformers, either flag stands for the method, and the type defaults to fp4.
  const std::string method =
      fields.Text("quant_method", four_bits || eight_bits ? "bitsandbytes" : "");
  const std::string type = fields.Text("bnb_4bit_quant_type", "fp4");
  HONE_RETURN_IF_ERROR(WithContext(fields.status(), "quantization_config"));
  const bool bitsandbytes = method == "bitsandbytes";
  if (bitsandbytes && four_bits && type == "nf4") return true;
  const std::string found = !bitsandbytes ? absl::StrCat("quant_method is ", Quoted(method))
                            : four_bits   ? absl::StrCat("bnb_4bit_quant_type is ", Quoted(type))
                            : eight_bits  ? "load_in_8bit is set"
                                          : "load_in_4bit is not set";
  return BadInput("quantization_config: ", found,
                  ", and the only quantized checkpoints that hone reads are bitsandbytes' nf4; ",
                  "use the model's 16-bit release, which model.quantization=nf4 holds in 4 bits");
}

absl::Status CheckSupported(const Json& json, const Family& family, const ModelConfig& config) {
  const Json& activation = Member(json, "hidden_act");
  if (!activation.is_null() && activation != "silu" && activation != "swish") {
    return BadInput("hidden_act ", Printable(DumpJson(activation)),
                    " is not supported; hone has silu");
  }
  if (family.may_slide && UsesSlidingWindow(json, config.layers)) {
    return BadInput("sliding-window attention (use_sliding_window, layer_types) is not supported");
  }
  if (config.heads % config.kv_heads != 0) {
    return BadInput("num_attention_heads (", config.heads,
                    ") must be a multiple of num_key_value_heads (", config.kv_heads, ")");
  }
  if (config.head_dim == 0 || config.head_dim % 2 != 0) {
    return BadInput("head_dim must be even and above 0, not ", config.head_dim);
  }
  return absl::OkStatus();
}

absl::StatusOr<ModelConfig> Describe(const Json& json) {
  HONE_ASSIGN_OR_RETURN(const Family family, FindFamily(json));
  ConfigFields fields(json);
  ModelConfig config;
  config.model_type = family.model_type;
  config.layers = fields.Size("num_hidden_layers");
  config.hidden = fields.Size("hidden_size");
  config.heads = fields.Size("num_attention_heads");
  config.kv_heads = fields.Size("num_key_value_heads", config.heads);
  config.head_dim =
      fields.Size("head_dim", family.default_head_dim.value_or(config.hidden / config.heads));
  config.mlp = fields.Size("intermediate_size");
  config.vocab = fields.Size("vocab_size");
  config.norm_epsilon = static_cast<float>(fields.Positive("rms_norm_eps", 1e-6));
  config.tied_embeddings = fields.Flag("tie_word_embeddings", false);
  config.qkv_bias = family.qkv_bias.value_or(fields.Flag("attention_bias", false));
  config.output_bias = family.output_bias.value_or(fields.Flag("attention_bias", false));
  config.mlp_bias = family.mlp_bias.value_or(fields.Flag("mlp_bias", false));
  config.qk_norm = family.qk_norm;
  HONE_RETURN_IF_ERROR(fields.status());
  HONE_ASSIGN_OR_RETURN(config.nf4, IsStoredInNf4(Member(json, "quantization_config")));
  HONE_RETURN_IF_ERROR(CheckSupported(json, family, config));
  HONE_ASSIGN_OR_RETURN(config.rope, ReadRopeConfig(json, config.head_dim));
  return config;
}

}  // namespace

absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "config.json";
  std::error_code error;
  if (!exists(file, error) && exists(folder / "adapter_config.json", error)) {
    return BadInput(folder.string(), " holds an adapter, not a model; name its base model");
  }
  HONE_ASSIGN_OR_RETURN(const Json json, ReadJsonObject(file));
  absl::StatusOr<ModelConfig> config = Describe(json);
  if (!config.ok()) return WithContext(config.status(), file.string());
  return config;
}

}  // namespace hone
