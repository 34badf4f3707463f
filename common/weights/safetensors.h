// Reading and writing the tensors of safetensors files.
#pragma once

#include <filesystem>

#include "common/hub/safetensors_header.h"
#include "common/model/parameters.h"

namespace hone {

// Reads each tensor when it is asked for. Errors call the files `origin`.
TensorSource SafetensorsSource(TensorIndex index, const std::filesystem::path& origin);

// Atomically.
absl::Status WriteSafetensors(const NamedTensors& tensors, const std::filesystem::path& file);

}  // namespace hone
