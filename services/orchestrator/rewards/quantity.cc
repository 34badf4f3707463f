#include "services/orchestrator/rewards/quantity.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "re2/re2.h"

namespace hone {
namespace {

const RE2& NumberPattern() {
  constexpr std::string_view kDecimal = R"((?:\d{1,3}(?:,\d{3,})+|\d+)(?:\.\d+)?|\.\d+)";
  static const RE2& pattern = *new RE2(absl::StrCat(
      R"((-?)(?:(\d+) (\d+)/(\d+)\b|)",                           // 1 1/2, or
      "(", kDecimal, ")",                                         // 1,234.5
      R"((?:(?:[eE]| ?(?:×|x|\*) ?10\^\{?)([-+]?\d{1,3})\}?)?)",  // with a power of ten
      "(?: ?/ ?(-?(?:", kDecimal, ")))?)",                        // over another
      R"((?: ?(%|(?:percent|dozens?|thousand|million|billion)\b))?)"));
  return pattern;
}

long double Decimal(std::string text) {
  std::erase(text, ',');
  return std::strtold(text.c_str(), nullptr);
}

long double Scale(std::string_view word) {
  if (word.empty() || word.starts_with("dozen")) return 1;
  if (word == "thousand") return 1e3L;
  if (word == "million") return 1e6L;
  return word == "billion" ? 1e9L : 0.01L;
}

// `text` matches NumberPattern.
std::optional<Quantity> Evaluate(std::string_view text) {
  std::string sign, whole, top, bottom, mantissa, exponent, divisor, scale;
  RE2::FullMatch(text, NumberPattern(), &sign, &whole, &top, &bottom, &mantissa, &exponent,
                 &divisor, &scale);
  Quantity quantity{.scale = Scale(scale)};
  if (!whole.empty()) {
    quantity.value = Decimal(whole) + Decimal(top) / Decimal(bottom);
  } else {
    quantity.value = Decimal(exponent.empty() ? mantissa : mantissa + "e" + exponent);
    if (!divisor.empty()) quantity.value /= Decimal(divisor);
    std::erase(mantissa, ',');
    if (exponent.empty() && divisor.empty() && mantissa.find('.') == std::string::npos) {
      quantity.digits = mantissa.substr(std::min(mantissa.find_first_not_of('0'), mantissa.size()));
    }
  }
  if (scale.starts_with("dozen")) quantity = {.value = quantity.value * 12};
  if (!sign.empty()) quantity.value = -quantity.value;
  return std::isfinite(quantity.value) ? std::optional(quantity) : std::nullopt;
}

// The next number at or after `from`, or an empty view.
std::string_view NextNumber(std::string_view text, size_t from) {
  std::string_view number;
  if (!NumberPattern().Match(text, from, text.size(), RE2::UNANCHORED, &number, 1)) return {};
  const size_t start = number.data() - text.data();
  const bool joined =
      start > 0 && (absl::ascii_isalnum(text[start - 1]) || text[start - 1] == ')' ||
                    text[start - 1] == '.' || text[start - 1] == '-');
  // After a word or a number, "-" is a hyphen or a subtraction, and "." ends a sentence.
  if (joined && (number[0] == '-' || number[0] == '.')) number.remove_prefix(1);
  return number;
}

std::optional<Quantity> StandingAlone(std::string_view text, std::string_view number) {
  constexpr size_t kContext = 24;
  static const LazyRE2 kTiedToLeft = {
      R"((?:[\^{√]|\\sqrt ?|[\^_]-|\d[:,]|[\d)xyz}] ?[+×÷/] ?|\d ?[-*] ?)"
      R"(|\d (?:x|plus|minus|times|divided by|or) |(?:\bnot|n't) )(?:\*\*)?$)"};
  static const LazyRE2 kTiedToRight = {
      R"(^(?:\^|[:,]\d| ?(?:\\pi|\\sqrt|√)|[xyzi]\b| ?\* ?\d|(?:\*\*)? ?[-+×÷] ?[\d(])"
      R"(|%?(?:\*\*)? (?:x|plus|minus|times|divided by|and|to) (?:\*\*)?-?\d))"};
  if (number.empty()) return std::nullopt;
  const size_t start = number.data() - text.data();
  const size_t context = std::min(start, kContext);
  if (RE2::PartialMatch(text.substr(start - context, context), *kTiedToLeft) ||
      RE2::PartialMatch(text.substr(start + number.size(), kContext), *kTiedToRight)) {
    return std::nullopt;
  }
  return Evaluate(number);
}

// A few units of rounding in the last place, and no more: 0.333 is not 1/3.
bool Close(long double a, long double b) {
  return std::abs(a - b) <= 1e-18L * std::max(std::abs(a), std::abs(b));
}

}  // namespace

std::string PlainMath(std::string_view text) {
  std::string plain = absl::StrReplaceAll(text, {{"\u2212", "-"},
                                                 {"\u2013", "-"},
                                                 {"\u00a0", " "},
                                                 {"\u202f", ""},
                                                 {"\u2009", ""},
                                                 {"\\$", ""},
                                                 {"$", ""},
                                                 {"€", ""},
                                                 {"£", ""},
                                                 {"¥", ""},
                                                 {"₹", ""},
                                                 {"°", " degrees"},
                                                 {"½", " 1/2"},
                                                 {"¼", " 1/4"},
                                                 {"¾", " 3/4"},
                                                 {"π", "\\pi"},
                                                 {"\\%", "%"},
                                                 {"{,}", ","},
                                                 {"\\!", ""},
                                                 {"\\,", ""},
                                                 {"\\;", " "},
                                                 {"\\ ", " "},
                                                 {"\\quad", " "},
                                                 {"\\qquad", " "},
                                                 {"~", " "},
                                                 {"\\(", ""},
                                                 {"\\)", ""},
                                                 {"\\[", ""},
                                                 {"\\]", ""},
                                                 {"\\left", ""},
                                                 {"\\right", ""},
                                                 {"\\dfrac", "\\frac"},
                                                 {"\\tfrac", "\\frac"},
                                                 {"\\times", "×"},
                                                 {"\\cdot", "×"},
                                                 {"\\div", "÷"},
                                                 {"\\approx", "="},
                                                 {"≈", "="},
                                                 {"\\displaystyle", ""},
                                                 {"\\\\", "\\\\"},
                                                 {"\r", ""}});
  static const LazyRE2 kStyled = {
      R"(\\(?:text|(?:text|math)(?:bf|it|rm|sf|tt)|boldsymbol|bm|emph|underline|[mf]box|boxed) ?)"
      R"(\{((?:[^{}]|\{[^{}]*\})*)\}|\\(?:bf|it|rm|[lL]arge)\b)"};
  static const LazyRE2 kSpaces = {"  +"};
  static const LazyRE2 kDegrees = {R"(\^(?:\\circ|\{\\circ\}))"};
  static const LazyRE2 kSquareUnit = {R"((\d ?(?:[a-z]{2,}|m))(?:\^[23]|\^\{[23]\}|²|³))"};
  static const LazyRE2 kShortFraction = {R"(\\frac ?(?:(\d)|\{(\d+)\}) ?(\d))"};
  static const LazyRE2 kMixed = {R"((\d)(\\frac\{\d+\}\{\d+\}))"};
  static const LazyRE2 kFraction = {R"(\\frac ?\{(-?[\d.,]+)\} ?\{(-?[\d.,]+)\})"};
  static const LazyRE2 kNegative = {R"(\b[nN]egative (\.?\d))"};
  constexpr int kMostNestedStyles = 4;
  for (int depth = 0; depth < kMostNestedStyles; ++depth) {
    if (RE2::GlobalReplace(&plain, *kStyled, R"(\1)") == 0) break;
  }
  RE2::GlobalReplace(&plain, *kSpaces, " ");
  RE2::GlobalReplace(&plain, *kDegrees, " degrees");
  RE2::GlobalReplace(&plain, *kSquareUnit, R"(\1)");
  RE2::GlobalReplace(&plain, *kShortFraction, R"(\\frac{\1\2}{\3})");
  RE2::GlobalReplace(&plain, *kMixed, R"(\1 \2)");
  RE2::GlobalReplace(&plain, *kFraction, R"(\1/\2)");
  RE2::GlobalReplace(&plain, *kNegative, R"(-\1)");
  return plain;
}

std::optional<Quantity> ParseQuantity(std::string_view text) {
  static const LazyRE2 kSpacedThousands = {R"(-?\d{1,3}(?: \d{3})+(?:\.\d+)?)"};
  static const LazyRE2 kUnits = {R"((?: *(?:\pL{2,}|[mgshlL])(?:[ /'-]+\pL+)*)?)"};
  if (RE2::FullMatch(text, *kSpacedThousands)) {
    return Evaluate(absl::StrReplaceAll(text, {{" ", ""}}));
  }
  if (text.starts_with('+')) text.remove_prefix(1);
  const std::string_view number = NextNumber(text, 0);
  if (number.empty() || number.data() != text.data() ||
      !RE2::FullMatch(text.substr(number.size()), *kUnits)) {
    return std::nullopt;
  }
  return Evaluate(number);
}

std::optional<Quantity> BestQuantity(std::string_view text, NumberRank rank) {
  constexpr int kMostRanked = 16;
  std::string_view best = NextNumber(text, 0);
  std::string_view next = best;
  for (int i = 0; i < kMostRanked && !next.empty(); ++i) {
    if (rank(next) > rank(best)) best = next;
    next = NextNumber(text, next.data() + next.size() - text.data());
  }
  return StandingAlone(text, best);
}

std::optional<Quantity> LastQuantity(std::string_view text) {
  std::string_view last;
  for (std::string_view next = NextNumber(text, 0); !next.empty();
       next = NextNumber(text, next.data() + next.size() - text.data())) {
    last = next;
  }
  return StandingAlone(text, last);
}

bool SameQuantity(const Quantity& a, const Quantity& b) {
  if (a.scale == b.scale && !a.digits.empty() && !b.digits.empty() && a.digits != b.digits) {
    return false;
  }
  return Close(a.value * a.scale, b.value * b.scale) ||
         ((a.scale == 1 || b.scale == 1) && Close(a.value, b.value));
}

bool SameNumeral(std::string_view a, std::string_view b) {
  static const LazyRE2 kNumeral = {R"(-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d{1,3})?)"};
  if (!RE2::FullMatch(a, *kNumeral) || !RE2::FullMatch(b, *kNumeral)) return false;
  const std::optional<Quantity> first = Evaluate(a);
  const std::optional<Quantity> second = Evaluate(b);
  return first && second && SameQuantity(*first, *second);
}

}  // namespace hone
