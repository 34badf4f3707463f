// Sets one field from the text of a YAML scalar. The schema, not the text, decides the type.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "common/spec/schema.h"

namespace hone {

// What the field takes, to follow "must be": "a whole number", "one of auto, cpu, cuda".
std::string Expected(const Field& field);

// A path becomes absolute, counting from `base` if there is one. An error's message reads on from
// the key.
absl::Status SetScalar(const std::string& text, const std::optional<std::filesystem::path>& base,
                       const Field& field, google::protobuf::Message& message);

}  // namespace hone
