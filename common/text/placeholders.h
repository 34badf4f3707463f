// `{column}` in a prompt template or a reward's pattern. Other braces are plain text.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"

namespace hone {

// A data row's values by column: strings as they are, other values as JSON, and no nulls.
using Columns = std::map<std::string, std::string, std::less<>>;

// The column of that name or, failing that, one that differs only in letter case or outer spaces.
// Null if there is none.
const Columns::value_type* FindColumn(const Columns& columns, std::string_view name);

// For an error: "the row has 'a', 'b'".
std::string DescribeColumns(const Columns& columns);

// Replaces each `{name}` for which `value` has one. What is filled in is not searched again.
std::string FillPlaceholders(std::string_view text,
                             absl::FunctionRef<std::optional<std::string>(std::string_view)> value);

// The names that can only be meant as columns, so that a row without one is an error. `{question}`
// is one. `{}`, `{2}`, `{"a": 1}`, `\boxed{x}` and `\p{Greek}` are not.
std::vector<std::string> RequiredPlaceholders(std::string_view text);

}  // namespace hone
