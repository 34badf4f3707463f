// The commands that say what a run will need, before it starts.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "absl/status/status.h"

namespace hone {

// hone plan SPEC [key=value ...] [--gpu NAME] [--json], with `gpu` empty for this machine.
absl::Status PlanCommand(const std::filesystem::path& spec_file,
                         std::span<const std::string> overrides, const std::string& gpu, bool json);

// hone models [--json]
absl::Status ModelsCommand(bool json);

}  // namespace hone
