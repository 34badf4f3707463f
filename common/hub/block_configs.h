// The parts of a config.json that describe blocks other than attention and the MLP.
#pragma once

#include "common/base/json.h"
#include "common/hub/model_config.h"

namespace hone {

// The section that describes the language model: `text_config`, or else the whole.
const Json& TextConfig(const Json& config);

// These take the language model's section, and `model` has its sizes already.
absl::StatusOr<RecurrentConfig> ReadDeltaNet(const Json& json, const ModelConfig& model);
absl::StatusOr<LatentConfig> ReadLatent(const Json& json, const ModelConfig& model);
absl::StatusOr<ExpertsConfig> ReadQwen3Experts(const Json& json, const ModelConfig& model);
absl::StatusOr<ExpertsConfig> ReadQwen35Experts(const Json& json, const ModelConfig& model);
absl::StatusOr<ExpertsConfig> ReadGlmExperts(const Json& json, const ModelConfig& model);

// This takes the whole.
absl::StatusOr<VisionConfig> ReadVision(const Json& json, const ModelConfig& model);

// Whether each layer of a string of F and S computes its own top-k.
absl::StatusOr<std::vector<bool>> ReadIndexPattern(std::string_view pattern);

}  // namespace hone
