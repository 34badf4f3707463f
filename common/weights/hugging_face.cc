#include "common/weights/hugging_face.h"

#include "absl/strings/str_format.h"
#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/status.h"
#include "common/hub/peft_folder.h"
#include "common/model/random_init.h"
#include "common/weights/merge.h"
#include "common/weights/safetensors.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kShardBytes = 5'000'000'000;

absl::Status WriteJson(const Json& json, const FileSink& sink, const std::string& file) {
  return WriteText(sink, file, json.dump(2) + "\n");
}

// Takes the adapter's tensors that `from_base` names out of the base model instead.
TensorSource Overlay(TensorSource own, TensorSource base,
                     std::map<std::string, std::string> from_base) {
  return [own = std::move(own), base = std::move(base), from_base = std::move(from_base)](
             const std::string& name, at::IntArrayRef shape) {
    const auto found = from_base.find(name);
    return found == from_base.end() ? own(name, shape) : base(found->second, shape);
  };
}

absl::Status WriteShards(const TensorShapes& shapes, const TensorSource& source,
                         at::ScalarType type, bool sharded, const FileSink& sink) {
  std::vector<TensorShapes> shards;
  int64_t total = 0;
  int64_t room = 0;
  for (const auto& [name, shape] : shapes) {
    const auto bytes = static_cast<int64_t>(c10::multiply_integers(shape) * c10::elementSize(type));
    if (shards.empty() || (sharded && bytes > room)) {
      shards.emplace_back();
      room = kShardBytes;
    }
    shards.back()[name] = shape;
    room -= bytes;
    total += bytes;
  }
  if (shards.size() == 1) return WriteSafetensors(shapes, source, type, sink, "model.safetensors");
  Json index = {{"metadata", {{"total_size", total}}}};
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string file =
        absl::StrFormat("model-%05d-of-%05d.safetensors", i + 1, shards.size());
    HONE_RETURN_IF_ERROR(WriteSafetensors(shards[i], source, type, sink, file));
    for (const auto& [name, shape] : shards[i]) index["weight_map"][name] = file;
  }
  return WriteJson(index, sink, "model.safetensors.index.json");
}

// The original's configs, changed where the saved model differs from it.
absl::Status WriteConfigs(const BaseModel& base, const ModelConfig& saved, at::ScalarType type,
                          const FileSink& sink) {
  HONE_ASSIGN_OR_RETURN(Json config, ReadJsonObject(base.folder / "config.json"));
  // Loading fp32 weights in the original bf16 would round most of what RL changed away.
  const char* name = type == at::kFloat ? "float32" : type == at::kHalf ? "float16" : "bfloat16";
  config[config.contains("dtype") ? "dtype" : "torch_dtype"] = name;
  if (config.contains("torch_dtype")) config["torch_dtype"] = name;
  config.erase("quantization_config");
  if (saved.tied_embeddings != base.config.tied_embeddings) config["tie_word_embeddings"] = false;
  config["num_hidden_layers"] = saved.layers;
  if (const Json& kinds = Member(config, "layer_types");
      kinds.is_array() && std::ssize(kinds) > saved.layers) {
    config["layer_types"] = Json::array_t(kinds.begin(), kinds.begin() + saved.layers);
  }
  HONE_RETURN_IF_ERROR(WriteJson(config, sink, "config.json"));

  constexpr char kGeneration[] = "generation_config.json";
  if (!fs::exists(base.folder / kGeneration)) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const std::string generation, ReadFile(base.folder / kGeneration));
  return WriteText(sink, kGeneration, generation);
}

}  // namespace

absl::StatusOr<TensorSource> OpenAdapter(const fs::path& folder, const AdapterLayout& layout,
                                         const ModelConfig& model, const TensorSource& base) {
  HONE_ASSIGN_OR_RETURN(TensorIndex index, ReadSafetensorsHeader(folder / kAdapterWeights));
  std::map<std::string, std::string> missing;
  for (const auto& [name, stored] : layout.Replaced(model)) {
    if (!index.contains(stored)) missing[stored] = name;
  }
  return Overlay(SafetensorsSource(std::move(index), folder / kAdapterWeights), base,
                 std::move(missing));
}

absl::StatusOr<TensorSource> OpenStartingAdapter(const BaseModel& base, const v1::RunSpec& spec) {
  const v1::LoraSpec& lora = spec.model().lora();
  if (!lora.adapter_path().empty())
    return OpenAdapter(lora.adapter_path(), *base.lora, base.config, base.source);
  AdapterInit init = AdapterInit::kUniformA;
  if (lora.init() == v1::LORA_INIT_GAUSSIAN) init = AdapterInit::kGaussianA;
  if (lora.init() == v1::LORA_INIT_RANDOM) init = AdapterInit::kUniformBoth;
  std::map<std::string, std::string> copied;
  for (const auto& [name, stored] : base.lora->Replaced(base.config)) copied[stored] = name;
  return Overlay(FreshAdapter(spec.seed(), init), base.source, std::move(copied));
}

absl::Status SaveTrained(const TrainedWeights& weights, at::ScalarType type, const FileSink& sink) {
  const BaseModel& base = weights.base;
  if (!base.lora) return SaveMerged(weights, type, sink);
  HONE_RETURN_IF_ERROR(
      WriteSafetensors(base.Trained(), weights.tensors, type, sink, kAdapterWeights));
  const v1::ModelSpec& model = weights.spec.model();
  return WriteText(sink, kAdapterConfig,
                   AdapterConfigText(*base.lora, base.config, model.name(), model.revision()));
}

absl::Status SaveMerged(const TrainedWeights& weights, at::ScalarType type, const FileSink& sink) {
  const BaseModel& base = weights.base;
  const ModelConfig config = base.lora ? base.lora->Applied(base.config) : base.config;
  HONE_RETURN_IF_ERROR(WriteShards(ModelTensors(config), Merged(base, weights.tensors), type,
                                   weights.spec.ckpt().weights().save_sharded(), sink));
  return WriteConfigs(base, config, type, sink);
}

absl::Status SaveTrained(const TrainedWeights& weights, at::ScalarType type,
                         const fs::path& folder) {
  return SaveTrained(weights, type, SinkOf(Folder::Local(folder)));
}

absl::Status SaveMerged(const TrainedWeights& weights, at::ScalarType type,
                        const fs::path& folder) {
  return SaveMerged(weights, type, SinkOf(Folder::Local(folder)));
}

absl::StatusOr<TensorSource> OpenTrained(const fs::path& folder) {
  HONE_ASSIGN_OR_RETURN(const TensorIndex index, ReadTrainedIndex(folder));
  return PiecesSource(index, folder);
}

}  // namespace hone
