#include "common/hub/adapter_layout.h"

#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/hub/stored_names.h"

namespace hone {
namespace {

TensorShapes UntiedTensors(ModelConfig model) {
  model.tied_embeddings = false;
  return ModelTensors(model);
}

std::string ModuleOf(const std::string& tensor) { return tensor.substr(0, tensor.rfind('.')); }

}  // namespace

float AdapterLayout::scale() const {
  return static_cast<float>(alpha / (rslora ? std::sqrt(rank) : static_cast<double>(rank)));
}

std::map<std::string, std::string> AdapterLayout::Replaced(const ModelConfig& model) const {
  std::map<std::string, std::string> names;
  for (const auto& [name, shape] : UntiedTensors(model)) {
    const std::string module = ModuleOf(name);
    const bool trained_bias = name.ends_with(".bias") && bias != "none";
    if (trained_bias && adapted.contains(module)) {
      names[name] = absl::StrCat(kPeftPrefix, module, ".base_layer.bias");
    } else if (saved.contains(module) || (trained_bias && bias == "all")) {
      names[name] = absl::StrCat(kPeftPrefix, name);
    }
  }
  return names;
}

TensorShapes AdapterLayout::Tensors(const ModelConfig& model) const {
  const TensorShapes base = UntiedTensors(model);
  TensorShapes shapes;
  for (const auto& [name, stored] : Replaced(model)) shapes[stored] = base.at(name);
  for (const auto& [name, shape] : base) {
    if (!HoldsExperts(name) || !adapted.contains(ModuleOf(name))) continue;
    for (const Stack& stack : ExpertLoraStacks(name, shape, rank)) {
      shapes[stack.parts[0].name] = stack.Shape();
    }
  }
  for (const std::string& module : adapted) {
    if (IsExperts(module)) continue;
    const std::vector<int64_t>& matrix = base.at(module + ".weight");
    shapes[LoraTensorName(module, 'A')] = {rank, matrix[1]};
    shapes[LoraTensorName(module, 'B')] = {matrix[0], rank};
    if (dora) shapes[MagnitudeName(module)] = {matrix[0]};
  }
  return shapes;
}

ModelConfig AdapterLayout::Applied(ModelConfig model) const {
  if (saved.contains(ModuleOf(EmbeddingName(model))) || saved.contains(ModuleOf(kHeadName))) {
    model.tied_embeddings = false;
  }
  return model;
}

std::string LoraTensorName(std::string_view module, char which) {
  return absl::StrCat(kPeftPrefix, module, ".lora_", std::string_view(&which, 1), ".weight");
}

std::string MagnitudeName(std::string_view module) {
  return absl::StrCat(kPeftPrefix, module, ".lora_magnitude_vector");
}

std::string ExpertsModule(const ModelConfig& model, int64_t layer) {
  return LayerPrefix(model, layer) + "mlp.experts";
}

std::array<Stack, 2> ExpertLoraStacks(const std::string& name, std::span<const int64_t> shape,
                                      int64_t rank) {
  const std::string module = ModuleOf(name) + (name.ends_with("down_proj") ? "" : ".base_layer");
  return {Stack{{{LoraTensorName(module, 'A'), shape[0] * rank}}, shape[2]},
          Stack{{{LoraTensorName(module, 'B'), shape[1]}}, rank * shape[0]}};
}

std::set<std::string> AdaptableModules(const ModelConfig& model) {
  std::set<std::string> modules;
  for (const auto& [module, shape] : Projections(model)) modules.insert(module);
  for (int64_t layer = 0; layer < model.layers; ++layer) {
    if (model.HasExperts(layer)) modules.insert(ExpertsModule(model, layer));
  }
  return modules;
}

std::set<std::string> ModuleNames(const ModelConfig& model) {
  std::set<std::string> names;
  for (const auto& [name, shape] : UntiedTensors(model)) names.insert(ModuleOf(name));
  return names;
}

std::set<std::string> ModulesEndingIn(std::string_view name, const ModelConfig& model) {
  std::set<std::string> modules = ModuleNames(model);
  std::erase_if(modules, [&](const std::string& module) {
    return name.empty() || !absl::StrContains(module + ".", absl::StrCat(name, "."));
  });
  return modules;
}

}  // namespace hone
