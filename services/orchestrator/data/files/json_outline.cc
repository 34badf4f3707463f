#include "services/orchestrator/data/files/json_outline.h"

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/base/json.h"

namespace hone {
namespace {

constexpr size_t kNone = std::string_view::npos;

size_t ClosingQuote(std::string_view text, size_t opening) {
  for (size_t at = opening; (at = text.find('"', at + 1)) != kNone;) {
    const size_t backslashes = at - 1 - text.find_last_not_of('\\', at - 1);
    if (backslashes % 2 == 0) return at;
  }
  return kNone;
}

std::string_view After(std::string_view text, std::string_view mark) {
  text = absl::StripPrefix(absl::StripLeadingAsciiWhitespace(text), mark);
  return absl::StripLeadingAsciiWhitespace(text);
}

}  // namespace

size_t ValueLength(std::string_view text) {
  if (text.substr(0, 1).find_first_of("{[\"") != 0) return text.find_first_of(",]} \t\r\n", 1);
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"' && (at = ClosingQuote(text, at)) == kNone) return kNone;
    if (c == '{' || c == '[') ++depth;
    if (c == '}' || c == ']') --depth;
    if (depth == 0) return at + 1;
  }
  return kNone;
}

std::vector<JsonMember> ListMembers(std::string_view text) {
  std::vector<JsonMember> members;
  while ((text = After(text, ",")).starts_with('"') && members.size() < kMaxJsonKeys) {
    const size_t quote = ClosingQuote(text, 0);
    if (quote == kNone) break;
    const std::string_view rest = After(text.substr(quote + 1), ":");
    members.push_back({text.substr(1, quote - 1), rest.substr(0, ValueLength(rest))});
    text = rest.substr(members.back().value.size());
  }
  return members;
}

}  // namespace hone
