// Numbers as people and models write them, and when two are the same.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace hone {

struct Quantity {
  long double value = 0;
  long double scale = 1;  // of a following "%" or "million"
  std::string digits;     // of a plain whole number, which may be too long for `value`
};

// Rewrites LaTeX, currency signs and Unicode variants into the one notation that the rest reads.
std::string PlainMath(std::string_view text);

// These take PlainMath's output.
// The whole text is one number, with at most its units after it.
std::optional<Quantity> ParseQuantity(std::string_view text);
// These two are unset if there is no number, or if the chosen one is denied or is part of a range
// or an expression, as the 2 of x^2 is.
std::optional<Quantity> LastQuantity(std::string_view text);
// The first of those that rank highest. `rank` gets a view into `text`.
using NumberRank = absl::FunctionRef<int(std::string_view)>;
std::optional<Quantity> BestQuantity(std::string_view text, NumberRank rank);

// 50% is both 50 and 0.5, since a question may ask for either.
bool SameQuantity(const Quantity& a, const Quantity& b);

// Both are bare decimal numerals, and have one value: 2 and 2.0.
bool SameNumeral(std::string_view a, std::string_view b);

}  // namespace hone
