// Reading whole files, and writing them so that a crash leaves the old one or the new one.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace hone {

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

absl::Status MakeFolders(const std::filesystem::path& path);

// Writes the pieces in order to a temporary file, syncs it and renames it into place.
absl::Status WriteFileAtomically(const std::filesystem::path& path,
                                 std::span<const std::string_view> pieces);
absl::Status WriteFileAtomically(const std::filesystem::path& path, std::string_view contents);

// Renames a file or folder, and syncs the folder that it lands in.
absl::Status RenameDurably(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace hone
