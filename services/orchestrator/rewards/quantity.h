// Numbers as people and models write them, and when two are the same.
#pragma once

#include <optional>
#include <string>
#include <string_view>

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
// Unset if there is no number, or if that one is part of an expression, as the 2 of x^2 is.
std::optional<Quantity> FirstQuantity(std::string_view text);
std::optional<Quantity> LastQuantity(std::string_view text);

// 50% is both 50 and 0.5, since a question may ask for either.
bool SameQuantity(const Quantity& a, const Quantity& b);

// Both are bare decimal numerals, and have one value: 2 and 2.0.
bool SameNumeral(std::string_view a, std::string_view b);

}  // namespace hone
