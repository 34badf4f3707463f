// One `dotted.key=value` from the command line.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "common/spec/yaml_reader.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// Relative paths count from `base`. With none they stay as written.
absl::Status ApplyOverride(const std::string& argument,
                           const std::optional<std::filesystem::path>& base, KeyOrigins& origins,
                           v1::RunSpec& spec);

}  // namespace hone
