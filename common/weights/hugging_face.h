// Model and adapter folders, as transformers and PEFT read and write them.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "common/model/adapter.h"

namespace hone {

// Refuses an adapter that uses anything beyond plain or rank-stabilised LoRA on the projections.
absl::StatusOr<std::unique_ptr<Adapter>> LoadPeftAdapter(const std::filesystem::path& folder,
                                                         const ModelConfig& model,
                                                         const Backend& backend,
                                                         Parameters* trainable = nullptr);

struct PeftDescription {
  std::string base_model;
  std::string base_revision;  // may be empty
  int64_t rank = 0;
  double alpha = 0;
};

absl::Status SavePeftAdapter(const NamedTensors& tensors, const PeftDescription& description,
                             const ModelConfig& model, const std::filesystem::path& folder);

// Writes fp32 `tensors` with the configs of the model in `original`.
absl::Status SaveModel(const NamedTensors& tensors, const std::filesystem::path& original,
                       const std::filesystem::path& folder);

}  // namespace hone
