// report.html: one file with no script, which asks for no other.
#pragma once

#include <filesystem>
#include <span>

#include "absl/status/status.h"

namespace hone {

// Several runs share their charts, and it shows how their specs differ.
absl::Status WriteReport(std::span<const std::filesystem::path> folders,
                         const std::filesystem::path& out);

}  // namespace hone
