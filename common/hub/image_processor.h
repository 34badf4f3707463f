// The settings with which transformers scales and normalises a model's images.
#pragma once

#include <array>
#include <filesystem>

#include "common/hub/model_config.h"

namespace hone {

inline constexpr std::array kProcessorFiles = {"preprocessor_config.json", "processor_config.json",
                                               "video_preprocessor_config.json"};

absl::Status ReadImageProcessor(const std::filesystem::path& folder, VisionConfig& vision);

}  // namespace hone
