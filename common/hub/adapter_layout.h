// What a LoRA adapter consists of, and the names that PEFT gives its tensors.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "common/hub/model_layout.h"

namespace hone {

inline constexpr std::string_view kPeftPrefix = "base_model.model.";

struct AdapterLayout {
  int64_t rank = 0;
  double alpha = 0;
  double dropout = 0;
  bool rslora = false;
  bool dora = false;
  std::string bias = "none";  // or all, or lora_only
  // Modules by their full names: those with LoRA matrices, and those that are trained whole.
  std::set<std::string> adapted;
  std::set<std::string> saved;

  float scale() const;
  // The model's tensors of which the adapter holds its own, each with its name in the adapter.
  std::map<std::string, std::string> Replaced(const ModelConfig& model) const;
  TensorShapes Tensors(const ModelConfig& model) const;
  // The model with the adapter in it. Training the embedding or the head breaks their tie.
  ModelConfig Applied(ModelConfig model) const;
};

// `which` is 'A' or 'B'.
std::string LoraTensorName(std::string_view module, char which);
std::string MagnitudeName(std::string_view module);

// A layer's experts are one module, with an A and a B for each of ExpertStacks. PEFT wraps the
// module twice, so that the first stack's have another name.
inline bool IsExperts(std::string_view module) { return module.ends_with(".mlp.experts"); }
std::string ExpertsModule(const ModelConfig& model, int64_t layer);
// A [experts * rank, inputs], and B [outputs, rank * experts].
std::array<Stack, 2> ExpertLoraStacks(const std::string& name, std::span<const int64_t> shape,
                                      int64_t rank);

// The modules that can take LoRA matrices.
std::set<std::string> AdaptableModules(const ModelConfig& model);

// The modules that have weights, the head included even where it is tied.
std::set<std::string> ModuleNames(const ModelConfig& model);

// Those that a `modules_to_save` entry means to PEFT: any that end in it, and all inside them.
std::set<std::string> ModulesEndingIn(std::string_view name, const ModelConfig& model);

}  // namespace hone
