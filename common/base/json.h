// Parsing JSON from users and servers, within limits and with no exceptions.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace hone {

// Key order is kept, since it shows in rendered prompts.
using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 64;
// An ordered object finds a key by scanning, so parsing a wide one takes quadratic time.
inline constexpr int kMaxJsonKeys = 20'000;

absl::StatusOr<Json> ParseJson(std::string_view text);

// A file that holds one object. Errors name the file.
absl::StatusOr<Json> ReadJsonObject(const std::filesystem::path& file);

// Null where `object` lacks the key, or is not an object.
const Json& Member(const Json& object, std::string_view key);

// Bytes that are not UTF-8 become U+FFFD. The default is one line.
std::string DumpJson(const Json& value, int indent = -1);

}  // namespace hone
