#include "common/weights/hugging_face.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/model/decoder_layer.h"
#include "common/weights/safetensors.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

constexpr char kAdapterConfig[] = "adapter_config.json";
constexpr char kAdapterWeights[] = "adapter_model.safetensors";

absl::Status WriteJson(const Json& json, const fs::path& file) {
  return WriteFileAtomically(file, json.dump(2) + "\n");
}

absl::StatusOr<AdapterConfig> ReadAdapterConfig(const fs::path& file) {
  HONE_ASSIGN_OR_RETURN(Json json, ReadJsonObject(file));
  if (json["peft_type"] != "LORA") {
    return BadInput(file.string(), ": peft_type must be LORA");
  }
  // These change the arithmetic without a tensor of their own to give them away.
  for (const char* key : {"rank_pattern", "alpha_pattern", "layer_replication", "use_dora",
                          "alora_invocation_tokens", "target_parameters"}) {
    if (!json[key].empty() && json[key] != false) {
      return BadInput(file.string(), ": hone cannot apply an adapter that sets ", key);
    }
  }
  // PEFT's own default for both.
  const Json rank = json.value("r", Json(8));
  const Json alpha = json.value("lora_alpha", Json(8));
  if (!rank.is_number_integer() || rank < 1 || !alpha.is_number()) {
    return BadInput(file.string(), ": r must be a positive whole number, and lora_alpha a number");
  }
  const double divisor =
      json["use_rslora"] == true ? std::sqrt(rank.get<double>()) : rank.get<double>();
  return AdapterConfig{.rank = rank.get<int64_t>(),
                       .scale = static_cast<float>(alpha.get<double>() / divisor)};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Adapter>> LoadPeftAdapter(const fs::path& folder,
                                                         const ModelConfig& model,
                                                         const Backend& backend,
                                                         Parameters* trainable) {
  const fs::path file = folder / kAdapterWeights;
  HONE_ASSIGN_OR_RETURN(AdapterConfig config, ReadAdapterConfig(folder / kAdapterConfig));
  HONE_ASSIGN_OR_RETURN(const TensorIndex index, ReadSafetensorsHeader(file));
  TensorIndex unused = index;
  config.adapts = [&](const std::string& module) {
    return unused.erase(LoraTensorName(module, 'A')) + unused.erase(LoraTensorName(module, 'B')) >
           0;
  };
  HONE_ASSIGN_OR_RETURN(
      auto adapter,
      Adapter::Load(model, config, {backend, SafetensorsSource(index, file), trainable}));
  if (!unused.empty()) {
    return BadInput(file.string(), ": ", unused.begin()->first,
                    " is not a LoRA matrix of one of this model's projections");
  }
  return adapter;
}

absl::Status SavePeftAdapter(const NamedTensors& tensors, const PeftDescription& description,
                             const ModelConfig& model, const fs::path& folder) {
  std::set<std::string> targets;
  for (const FusedModules& fused : LayerModules(model, 0)) {
    for (const NamedRows& module : fused.modules) {
      if (!tensors.contains(LoraTensorName(module.name, 'A'))) continue;
      targets.insert(module.name.substr(module.name.rfind('.') + 1));
    }
  }
  // PEFT and vLLM declare alpha an integer.
  const bool whole = description.alpha == std::floor(description.alpha);
  const Json config = {
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", description.base_model},
      {"revision", description.base_revision.empty() ? Json() : Json(description.base_revision)},
      {"r", description.rank},
      {"lora_alpha", whole ? Json(std::llround(description.alpha)) : Json(description.alpha)},
      {"target_modules", targets},
      {"lora_dropout", 0.0},
      {"bias", "none"},
      {"use_rslora", false},
      {"use_dora", false},
      {"modules_to_save", nullptr},
      {"fan_in_fan_out", false},
      {"inference_mode", true}};
  HONE_RETURN_IF_ERROR(WriteSafetensors(tensors, folder / kAdapterWeights));
  return WriteJson(config, folder / kAdapterConfig);
}

absl::Status SaveModel(const NamedTensors& tensors, const fs::path& original,
                       const fs::path& folder) {
  HONE_RETURN_IF_ERROR(WriteSafetensors(tensors, folder / "model.safetensors"));
  HONE_ASSIGN_OR_RETURN(Json config, ReadJsonObject(original / "config.json"));
  // Loading in the original bf16 would round most of what RL changed away.
  config[config.contains("dtype") ? "dtype" : "torch_dtype"] = "float32";
  if (config.contains("torch_dtype")) config["torch_dtype"] = "float32";
  HONE_RETURN_IF_ERROR(WriteJson(config, folder / "config.json"));

  constexpr char kGeneration[] = "generation_config.json";
  if (!fs::exists(original / kGeneration)) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const std::string generation, ReadFile(original / kGeneration));
  return WriteFileAtomically(folder / kGeneration, generation);
}

}  // namespace hone
