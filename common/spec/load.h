// Reads a RunSpec from YAML and from `key=value` overrides, by reflection.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// Reads the file, applies the overrides and resolves the result. Its paths are absolute. `adjust`
// may change what the file says, before the overrides.
absl::StatusOr<v1::RunSpec> LoadSpec(const std::filesystem::path& file,
                                     std::span<const std::string> overrides = {},
                                     const std::function<void(v1::RunSpec&)>& adjust = {});

// Reads YAML without resolving it. `file` names it in errors, and paths are relative to it.
absl::StatusOr<v1::RunSpec> ParseSpec(std::string_view yaml, const std::filesystem::path& file);

// Reads YAML and then the overrides into `spec`, for or from another machine: its paths stay as
// written, and no file is looked at. `name` stands for the text in errors.
absl::Status ReadAsWritten(std::string_view yaml, const std::string& name,
                           std::span<const std::string> overrides, v1::RunSpec& spec);

// Applies each `dotted.key=YAML` in order. Paths are relative to the working directory. Call it
// before Resolve, so that dependent defaults follow the overrides.
absl::Status ApplyOverrides(std::span<const std::string> overrides, v1::RunSpec& spec);

}  // namespace hone
