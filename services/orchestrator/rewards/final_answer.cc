#include "services/orchestrator/rewards/final_answer.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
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

// Strips emphasis, quotes and closing punctuation, and whatever comes before an equals sign.
std::string_view Bare(std::string_view text) {
  static const LazyRE2 kBare = {R"((?s)[\s*_`"':]*(.*?)[\s*_`"'.,;。]*)"};
  if (const size_t equals = text.rfind('='); equals != kNone) text.remove_prefix(equals + 1);
  std::string_view bare = text;
  RE2::FullMatch(text, *kBare, &bare);
  return bare;
}

// Reads a span that is meant to hold the answer and little else.
std::optional<FinalAnswer> Interpret(std::string_view span) {
  static const LazyRE2 kHedge = {R"(\d[^=.]*\bor\b[^.\d]{0,8}\d)"};
  const std::string_view text = Bare(span);
  if (const std::optional<Quantity> quantity = ParseQuantity(text)) return *quantity;
  // "5 or 6" stays text, so that listing guesses earns nothing.
  if (RE2::PartialMatch(span, *kHedge)) return absl::AsciiStrToLower(span);
  if (HasWords(text)) {
    if (const std::optional<Quantity> quantity = FirstQuantity(text)) return *quantity;
  }
  std::string symbols = absl::AsciiStrToLower(text);
  std::erase_if(symbols, absl::ascii_isspace);
  static const LazyRE2 kBracedCharacter = {R"(\{(\w)\})"};  // x^{2} is x^2
  static const LazyRE2 kChoice = {R"(^\(([a-z])\)$)"};      // (B) is B
  RE2::GlobalReplace(&symbols, *kBracedCharacter, R"(\1)");
  RE2::Replace(&symbols, *kChoice, R"(\1)");
  if (symbols.empty()) return std::nullopt;
  return symbols;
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

// "The answer is 72.", "**Final answer:** 72".
std::optional<FinalAnswer> AfterPhrase(std::string_view text) {
  static const LazyRE2 kPhrase = {
      R"((?i)\banswer(?:\**\s*[:=]|(?: to [^\n.]{1,60}?)? (?:is|would be|will be|should be)\b|\**\n))"
      R"([\s*:]*((?:[^\n.]|\.\S)+))"};
  const std::optional<std::string_view> sentence = LastMatch(text, *kPhrase);
  if (!sentence) return std::nullopt;
  const std::string_view rest = text.substr(sentence->data() + sentence->size() - text.data());
  // "Answer: She buys 3 more. That makes 8." only opens the working.
  const bool prose = HasWords(*sentence) && !ParseQuantity(Bare(*sentence));
  if (prose && LastQuantity(rest)) return std::nullopt;
  static const LazyRE2 kAside = {R"((?i) \(.*\pL.*\)$|,? (?:because|since|which|as) .*)"};
  std::string claim(*sentence);
  RE2::Replace(&claim, *kAside, "");
  std::optional<FinalAnswer> answer = Interpret(claim);
  // "So 72 apples. The answer is correct." gives no answer of its own.
  static const LazyRE2 kVerdict = {R"((?i)[\pL\s',*!]+)"};
  if (prose && RE2::FullMatch(claim, *kVerdict) && LastQuantity(text)) return std::nullopt;
  return answer;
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

std::optional<FinalAnswer> FindFinalAnswer(std::string_view text) {
  constexpr std::string_view kThoughtEnd = "</think>";
  if (const size_t end = text.rfind(kThoughtEnd); end != kNone) {
    text.remove_prefix(end + kThoughtEnd.size());
  }
  text = text.substr(0, text.find("<think>"));  // a thought that was cut off
  if (const auto box = LastBox(text)) return Interpret(PlainMath(*box));
  static const LazyRE2 kTagged = {R"((?s)<answer>(.*?)</answer>)"};
  text = LastMatch(text, *kTagged).value_or(text);

  const std::string plain = PlainMath(absl::StripAsciiWhitespace(text));
  for (const auto find : {AfterHashes, AfterPhrase, InBold}) {
    if (std::optional<FinalAnswer> answer = find(plain)) return answer;
  }
  const bool one_line = !absl::StrContains(plain, '\n');
  if (one_line && !HasWords(plain)) return Interpret(plain);  // only the answer, as a reference is
  if (const std::optional<Quantity> quantity = LastQuantity(plain)) return *quantity;
  return one_line ? Interpret(plain) : std::nullopt;
}

bool SameAnswer(const FinalAnswer& a, const FinalAnswer& b) {
  if (a.index() != b.index()) return false;
  if (const auto* text = std::get_if<std::string>(&a)) return *text == std::get<std::string>(b);
  return SameQuantity(std::get<Quantity>(a), std::get<Quantity>(b));
}

}  // namespace hone
