// Tells copies of a base model from other models, without reading all of one.
#pragma once

#include <filesystem>

#include "hone/v1/files.pb.h"

namespace hone {

// What the folder lacks is absent.
v1::DescribeModelResponse SampleModel(const std::filesystem::path& folder);

}  // namespace hone
