// The names and sizes that both ends of RunService agree on.
#pragma once

#include <cstdint>
#include <string_view>

namespace hone {

inline constexpr std::string_view kRunsPrefix = "runs/";
inline constexpr std::string_view kArtifactsInfix = "/artifacts/";
inline constexpr std::string_view kUploadsPrefix = "uploads/";

inline constexpr int64_t kMaxUploadBytes = int64_t{4} << 30;

// An upload whose name ends so is a list of earlier uploads, as `sha256sum` prints one. It becomes
// a folder of those files.
inline constexpr std::string_view kFolderEnding = ".folder";
inline constexpr int kMaxFolderFiles = 10'000;

// 64 hex digits, in lower case.
bool IsSha256(std::string_view text);

// `uploads/SHA256`, or something in it.
bool IsUploadName(std::string_view text);

// Relative, with no control character, and no part that is empty, too long or starts with a dot.
// It cannot leave the folder that it counts from, except through a link.
bool IsPlainPath(std::string_view path);

}  // namespace hone
