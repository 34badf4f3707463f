// What a spec trains, worked out from the model's config alone.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/hub/adapter_layout.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// The folder's config with the spec's choices in it. It refuses those that the model has no use
// for.
absl::StatusOr<ModelConfig> ReadRunModel(const v1::RunSpec& spec,
                                         const std::filesystem::path& folder);

// Nothing for a full fine-tune. It refuses a list of modules that matches none, an `adapter_path`
// that the spec contradicts, and a setting with nothing to act on. `warnings` gets what is only
// odd.
absl::StatusOr<std::optional<AdapterLayout>> PlanAdapter(
    const v1::RunSpec& spec, const ModelConfig& model,
    std::vector<std::string>* warnings = nullptr);

// Whether the weights that the run starts from compute what the base model does.
inline bool StartsAsBase(const v1::RunSpec& spec) {
  const v1::LoraSpec& lora = spec.model().lora();
  return lora.adapter_path().empty() && lora.init() != v1::LORA_INIT_RANDOM &&
         spec.model().optimization_dtype() != v1::STORAGE_DTYPE_BFLOAT16;
}

}  // namespace hone
