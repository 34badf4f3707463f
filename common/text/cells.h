// Finds a row's values by the names that people give their columns.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "common/base/json.h"
#include "common/text/placeholders.h"

namespace hone {

// The name matches in any letter case, and `a.b` is the member `b` of the column `a`. Null if the
// row has no such column.
const Json& Cell(const Json& row, std::string_view name);

// The first of `names` that the row has, be its value null. Empty if it has none.
std::string_view FirstColumn(const Json& row, std::span<const std::string_view> names);

// Empty for a value that is not a string.
std::string_view StringIn(const Json& value);

// A string as it is, and any other value as JSON.
std::string AsText(const Json& value);

// JSON spaced as by Python's `json.dumps`, which is what models have seen most.
std::string SpacedJson(const Json& value);

bool IsBlank(std::string_view text);

// Null, blank text, or a list or object with nothing in it.
bool IsAbsent(const Json& value);

Columns ReadColumns(const Json& row);

// `origin` is the setting that names the column, if one does.
absl::Status MissingColumn(const Json& row, std::string_view name, std::string_view origin = "");

}  // namespace hone
