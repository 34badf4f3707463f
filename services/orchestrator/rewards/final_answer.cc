#include "services/orchestrator/rewards/final_answer.h"

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "re2/re2.h"

namespace hone {
namespace {

constexpr size_t kNone = std::string_view::npos;

// The pattern's one group, in its last match.
std::optional<std::string_view> LastMatch(std::string_view text, const RE2& pattern) {
  std::optional<std::string_view> last;
  for (std::string_view group; RE2::FindAndConsume(&text, pattern, &group);) last = group;
  return last;
}

// What the last box with anything in it holds. A box that was cut off holds nothing.
std::optional<std::string_view> LastBox(std::string_view text) {
  static const LazyRE2 kOpening = {R"(\\(?:boxed|fbox) ?\{)"};
  std::optional<std::string_view> last;
  while (RE2::FindAndConsume(&text, *kOpening)) {
    size_t end = 0;
    for (int depth = 1; end < text.size(); ++end) {
      if (text[end] == '\\') {
        ++end;
      } else if (text[end] == '{') {
        ++depth;
      } else if (text[end] == '}' && --depth == 0) {
        break;
      }
    }
    if (end >= text.size()) return "";
    if (!absl::StripAsciiWhitespace(text.substr(0, end)).empty()) last = text.substr(0, end);
    text.remove_prefix(end);
  }
  return last;
}

bool HasWords(std::string_view text) {
  static const LazyRE2 kWord = {R"((?:^|[^\\\pL{])\pL{2,}(?:[^\pL(^{]|$)|\p{Han})"};
  return RE2::PartialMatch(text, *kWord);
}

// Strips emphasis, quotes, a leading "A:", and closing punctuation and emoji.
std::string_view Trim(std::string_view text) {
  // Apart, each reads only its own end of the text.
  static const LazyRE2 kOpening = {R"([\s*_`"':]*(?:A:[\s*]+)?)"};
  static const LazyRE2 kClosing = {R"([\s*_`"'.,;。\p{So}\x{FE0F}]*$)"};
  static const LazyRE2 kBraced = {R"(\{+ ?(-?\d[^{}]*?) ?\}+)"};
  static const LazyRE2 kBracketed = {R"(\( ?(-?[\d./]*\d%?) ?\))"};  // (1,200) may be a pair
  RE2::Consume(&text, *kOpening);
  if (std::string_view end; kClosing->Match(text, 0, text.size(), RE2::UNANCHORED, &end, 1))
    text.remove_suffix(end.size());
  RE2::FullMatch(text, *kBracketed, &text);
  RE2::FullMatch(text, *kBraced, &text);
  return text;
}

// Also drops whatever comes before an equals sign.
std::string_view Bare(std::string_view text) { return Trim(text.substr(text.rfind('=') + 1)); }

// "2 and 3", "x = 2 or x = 3", "3 hours 20 minutes".
bool IsSeveralValues(std::string_view text) {
  constexpr std::string_view kValue = R"((?:\pL ?= ?)?-?(?:[\d.,/]*\d))";
  constexpr std::string_view kJoint =
      R"( ?(?:(?:\pL+|%)?(?:,|,? (?:and|or|to)) )"
      R"(|(?:year|month|week|day|hour|hr|h|minute|min|foot|feet|ft|pound|lb|dollar|kg|km|m)s? ?))";
  static const RE2& pattern = *new RE2(
      absl::StrCat("(?i)(?:between )?", kValue, "(?:", kJoint, kValue, R"()+(?: ?\pL+|%)?)"));
  return RE2::FullMatch(Trim(text), pattern);
}

std::optional<FinalAnswer> AsText(std::string_view text) {
  static const LazyRE2 kAnd = {R"((\d),? and )"};           // "2 and 3" is "2, 3"
  static const LazyRE2 kBracedCharacter = {R"(\{(\w)\})"};  // x^{2} is x^2
  static const LazyRE2 kChoice = {R"(^\(([a-z])\)$)"};      // (B) is B
  std::string symbols = absl::AsciiStrToLower(text);
  RE2::GlobalReplace(&symbols, *kAnd, R"(\1,)");
  std::erase_if(symbols, absl::ascii_isspace);
  RE2::GlobalReplace(&symbols, *kBracedCharacter, R"(\1)");
  RE2::Replace(&symbols, *kChoice, R"(\1)");
  if (symbols.empty()) return std::nullopt;
  return symbols;
}

int SameRank(std::string_view) { return 0; }

// Reads a span that is meant to hold the answer and little else.
std::optional<FinalAnswer> Interpret(std::string_view span, NumberRank rank = SameRank) {
  static const LazyRE2 kHedge = {R"(\d[^=.]*\bor\b[^.\d]{0,8}\d)"};
  if (IsSeveralValues(span)) return AsText(Trim(span));
  const std::string_view text = Bare(span);
  if (const std::optional<Quantity> quantity = ParseQuantity(text)) return *quantity;
  // "5 or maybe 6" stays text, so that listing guesses earns nothing.
  if (RE2::PartialMatch(span, *kHedge)) return AsText(Trim(span));
  if (HasWords(text)) {
    if (const std::optional<Quantity> quantity = BestQuantity(text, rank)) return *quantity;
  }
  return AsText(text);
}

// `#### 72`, which must not be mistaken for a Markdown heading such as `#### 2. Add them up`.
std::optional<FinalAnswer> AfterHashes(std::string_view text) {
  static const LazyRE2 kHashes = {R"(#### *([^\n#]+))"};
  const std::optional<std::string_view> line = LastMatch(text, *kHashes);
  if (!line) return std::nullopt;
  if (const std::optional<Quantity> quantity = ParseQuantity(Bare(*line))) return *quantity;
  const bool ends_text =
      absl::StripTrailingAsciiWhitespace(text).ends_with(absl::StripTrailingAsciiWhitespace(*line));
  return ends_text ? Interpret(*line) : std::nullopt;
}

// PlainMath's output, which remembers where the currency signs were.
class Prose {
 public:
  explicit Prose(std::string_view original) {
    static const LazyRE2 kInlineMath = {R"((^|[^\\])\$([\d.,]+)\$)"};
    static const LazyRE2 kPrice = {R"(\\?[$€£¥₹](\d))"};
    std::string marked(original);
    RE2::GlobalReplace(&marked, *kInlineMath, R"(\1\2)");
    RE2::GlobalReplace(&marked, *kPrice, "\x01\\1");
    for (const char c : PlainMath(marked)) {
      if (c == '\x01') {
        prices_.insert(text_.size());
      } else {
        text_ += c;
      }
    }
  }

  std::string_view text() const { return text_; }

  // How much a number of `text()` stands out: bold counts for more than a currency sign.
  int Stress(std::string_view number) const {
    const size_t start = number.data() - text_.data() + (number.starts_with('-') ? 1 : 0);
    bool bold = false;
    for (size_t at = text_.find("**", text_.rfind('\n', start) + 1); at < start;
         at = text_.find("**", at + 2)) {
      bold = !bold;
    }
    return (bold ? 2 : 0) + (prices_.contains(start) ? 1 : 0);
  }

 private:
  std::string text_;
  std::set<size_t> prices_;
};

// "The answer is 72.", "**Final answer:** 72".
std::optional<FinalAnswer> AfterPhrase(const Prose& prose, bool expect_text) {
  static const LazyRE2 kPhrase = {
      R"((?i)\banswer(?:\**\s*[:=]|(?: to [^\n.]{1,60}?)? (?:is|would be|will be|should be)\b|\**\n))"
      R"([\s*:]*((?:[^\n.]|\.\S)+))"};
  static const LazyRE2 kClaim = {
      R"((?i)(.*?)(?: \(.*\)|,? (?:because |since |which |as |i\.e).*)?[!*\s\p{So}\x{FE0F}]*)"};
  static const LazyRE2 kOnlyWords = {R"([\pL\s',*!]+)"};
  const std::string_view text = prose.text();
  const std::optional<std::string_view> sentence = LastMatch(text, *kPhrase);
  if (!sentence) return std::nullopt;
  std::string_view claim = *sentence;
  RE2::FullMatch(*sentence, *kClaim, &claim);
  if (!expect_text && HasWords(*sentence) && !ParseQuantity(Bare(*sentence))) {
    // "Answer: She buys 3 more. That makes 8." only opens the working.
    const std::string_view rest = text.substr(sentence->data() + sentence->size() - text.data());
    if (LastQuantity(rest)) return std::nullopt;
    // "So 72 apples. The answer is correct." gives no answer of its own.
    if (RE2::FullMatch(claim, *kOnlyWords) && LastQuantity(text)) return std::nullopt;
  }
  return Interpret(claim, [&prose](std::string_view number) { return prose.Stress(number); });
}

// A bold number on the last line that has a number: "She has **72** clips after 2 months."
std::optional<FinalAnswer> InBold(std::string_view text) {
  static const LazyRE2 kBold = {R"(\*\*([^*\n]+)\*\*)"};
  const size_t digit = text.find_last_of("0123456789");
  if (digit == kNone) return std::nullopt;
  const size_t line = text.rfind('\n', digit);
  const std::optional<std::string_view> bold = LastMatch(text.substr(line + 1), *kBold);
  if (!bold || absl::StrContains(text.substr(bold->data() + bold->size() - text.data()), '=')) {
    return std::nullopt;
  }
  const std::optional<Quantity> quantity = ParseQuantity(Bare(*bold));
  return quantity ? std::optional<FinalAnswer>(*quantity) : std::nullopt;
}

}  // namespace

std::optional<FinalAnswer> FindFinalAnswer(std::string_view text, bool expect_text) {
  constexpr std::string_view kThoughtEnd = "</think>";
  if (const size_t end = text.rfind(kThoughtEnd); end != kNone) {
    text.remove_prefix(end + kThoughtEnd.size());
  }
  text = text.substr(0, text.find("<think>"));  // a thought that was cut off
  if (const auto box = LastBox(text)) return Interpret(PlainMath(*box));
  static const LazyRE2 kTagged = {R"((?s)<answer>(.*?)</answer>)"};
  text = LastMatch(text, *kTagged).value_or(text);

  text = absl::StripAsciiWhitespace(text);
  const std::string plain = PlainMath(text);
  if (auto answer = AfterHashes(plain)) return answer;
  if (auto answer = AfterPhrase(Prose(text), expect_text)) return answer;
  if (auto answer = InBold(plain)) return answer;
  const bool one_line = !absl::StrContains(plain, '\n');
  // Only the answer, as a reference is.
  if (one_line && (!HasWords(plain) || IsSeveralValues(plain))) return Interpret(plain);
  if (const std::optional<Quantity> quantity = LastQuantity(plain)) return *quantity;
  return one_line ? Interpret(plain) : std::nullopt;
}

bool SameAnswer(const FinalAnswer& a, const FinalAnswer& b) {
  if (a.index() != b.index()) return false;
  if (const auto* text = std::get_if<std::string>(&a)) return *text == std::get<std::string>(b);
  return SameQuantity(std::get<Quantity>(a), std::get<Quantity>(b));
}

}  // namespace hone
