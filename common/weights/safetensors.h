// Reading and writing the tensors of safetensors files.
#pragma once

#include <filesystem>

#include "common/hub/safetensors_header.h"
#include "common/model/parameters.h"

namespace hone {

// Reads each tensor when it is asked for. Errors call the files `origin`.
TensorSource SafetensorsSource(TensorIndex index, const std::filesystem::path& origin);

// Of tensors that are already there.
TensorSource SourceOf(NamedTensors tensors);

// Both write atomically, and bring one tensor at a time to the host.
absl::Status WriteSafetensors(const TensorShapes& shapes, const TensorSource& source,
                              at::ScalarType type, const std::filesystem::path& file);
absl::Status WriteSafetensors(const NamedTensors& tensors, const std::filesystem::path& file);

}  // namespace hone
