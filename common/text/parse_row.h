// Parses a row's text, several times faster than ParseJson and with the same results.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "common/base/json.h"

namespace hone {

absl::StatusOr<Json> ParseValue(std::string_view text);

// The text must be one JSON object.
absl::StatusOr<Json> ParseRow(std::string_view text);

// The same, and faster where `row` holds a row like it.
absl::Status ParseRowInto(std::string_view text, Json& row);

}  // namespace hone
