#include "common/text/turn_marks.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/base/status.h"
#include "re2/re2.h"

namespace hone {
namespace {

// The texts of a probe. They are digits, which come through any filter unchanged.
constexpr std::string_view kProbeText = "730519460";
constexpr std::string_view kMarked = "7305194601";
constexpr std::string_view kOther = "7305194602";
constexpr std::string_view kCallId = "call0000";  // and a digit, as Mistral demands nine characters

// Stops short of a `<tag>` in which the two part.
std::string_view CommonStart(std::string_view a, std::string_view b) {
  size_t size = std::ranges::mismatch(a, b).in1 - a.begin();
  if (size == a.size() || size == b.size()) return a.substr(0, size);
  while (size > 0 && (a[size] & 0xC0) == 0x80) --size;  // inside a UTF-8 character
  const size_t bracket = a.substr(0, size).find_last_of("<>");
  return a.substr(0, bracket != std::string_view::npos && a[bracket] == '<' ? bracket : size);
}

std::vector<std::string_view> Tags(std::string_view text) {
  static const LazyRE2 kTag = {R"((<[^<>\s]+>))"};
  std::vector<std::string_view> tags;
  for (std::string_view tag; RE2::FindAndConsume(&text, *kTag, &tag);) tags.push_back(tag);
  return tags;
}

// Renders a conversation in which one message is marked, and gives the text that follows its own.
class Prober {
 public:
  Prober(const Tokenizer& tokenizer, Json variables, CallStyle style)
      : tokenizer_(tokenizer), variables_(std::move(variables)), style_(style) {
    // Two calls show what closes the list. Some templates refuse more than one.
    if (!After(kCall, {})) calls_ = 1;
  }

  Json Message(Turn turn, std::string_view text = kOther, int number = 0) const {
    constexpr ByTurn<const char*> kRoles = {"system", "user", "assistant", "assistant", "tool"};
    Json message = {{"role", kRoles[turn]}, {"content", text}};
    if (turn == kTool) message["tool_call_id"] = absl::StrCat(kCallId, number);
    if (turn != kCall) return message;
    message["content"] = style_.null_content ? Json() : Json("");
    Json arguments = {{"x", text}};
    if (style_.arguments_as_text) arguments = DumpJson(arguments);
    for (int call = 0; call < calls_; ++call) {
      message["tool_calls"].push_back({{"id", absl::StrCat(kCallId, call)},
                                       {"type", "function"},
                                       {"function", {{"name", kOther}, {"arguments", arguments}}}});
    }
    return message;
  }

  // Empty if the template refuses the conversation.
  std::string Render(Json messages, bool generation_prompt = false) const {
    Json variables = variables_;
    variables["add_generation_prompt"] = generation_prompt;
    variables["messages"] = std::move(messages);
    return tokenizer_.RenderChat(variables).value_or("");
  }

  // Nothing if the template refuses the conversation, or leaves the marked message out.
  std::optional<std::string> After(Turn marked, const std::vector<Json>& rest,
                                   bool generation_prompt = false) const {
    Json messages;
    if (marked != kSystem && marked != kUser) messages.push_back(Message(kUser));
    if (marked == kTool) messages.push_back(Message(kCall));
    messages.push_back(Message(marked, kMarked));
    for (const Json& message : rest) messages.push_back(message);
    const std::string text = Render(std::move(messages), generation_prompt);
    const size_t mark = text.rfind(kMarked);
    if (mark == std::string::npos) return std::nullopt;
    std::string after = text.substr(mark + kMarked.size());
    after.resize(std::min(after.size(), after.find(kProbeText)));
    // An id that follows a tool's result differs from row to row.
    const size_t id = marked == kTool ? after.find(absl::StrCat(kCallId, 0)) : std::string::npos;
    return id == std::string::npos ? after : after.substr(id + kCallId.size() + 1);
  }

 private:
  const Tokenizer& tokenizer_;
  Json variables_;
  CallStyle style_;
  int calls_ = 2;
};

// The lead is what every form of the assistant's turn starts with, the generation prompt included.
void LearnLead(const Prober& prober, Turn before, TurnMarks& marks) {
  const Json reply = prober.Message(kReply);
  Json reasoned = reply;
  reasoned["reasoning_content"] = kOther;
  std::vector forms = {prober.After(before, {reply, prober.Message(kUser), reply}),
                       prober.After(before, {reply}), prober.After(before, {reasoned})};
  if (marks.shown[kCall]) forms.push_back(prober.After(before, {prober.Message(kCall)}));
  const auto prompt = prober.After(before, {}, /*generation_prompt=*/true);
  if (prompt != prober.After(before, {}) && !IsAssistant(before)) forms.push_back(prompt);
  std::erase(forms, std::nullopt);

  std::string_view lead = forms.empty() ? std::string_view() : forms.front().value();
  for (const auto& form : forms) lead = CommonStart(lead, form.value());
  marks.lead[before] = lead;
  if (prompt && prompt->starts_with(lead)) marks.prefill[before] = prompt->substr(lead.size());
}

// As much of the usual lead's end as the template writes, or else all that it writes first.
std::string FirstLead(const Prober& prober, std::string_view usual) {
  const Json reply = prober.Message(kReply);
  std::string start = prober.Render(Json::array({reply, prober.Message(kUser), reply}));
  start.resize(std::min(start.size(), start.find(kProbeText)));
  while (!absl::StripAsciiWhitespace(usual).empty()) {
    if (absl::StrContains(start, usual)) return std::string(usual);
    usual.remove_prefix(std::min(usual.find_first_of("> \n"), usual.size() - 1) + 1);
  }
  return start;
}

// A reply's closer follows it both within a conversation and at the end.
std::string ReplyCloser(std::string_view ending, const TurnMarks& marks) {
  const std::string_view both =
      absl::StripAsciiWhitespace(CommonStart(ending, marks.between[kReply][kUser]));
  size_t size = std::string_view::npos;
  for (const std::string& stop : marks.stops) {
    if (absl::StrContains(both, stop)) size = std::min(size, both.find(stop) + stop.size());
  }
  if (const auto tags = Tags(both); size == std::string_view::npos && !tags.empty()) {
    size = tags.front().end() - both.begin();
  }
  return std::string(both.substr(0, size));
}

void LearnEnding(const Prober& prober, Turn turn, TurnMarks& marks) {
  const std::string ending = prober.After(turn, {}).value_or("");
  std::string& closer = marks.closer[turn];
  if (turn == kReply) {
    closer = ReplyCloser(ending, marks);
    marks.closes_last_reply = !absl::StripAsciiWhitespace(ending).empty();
  } else {
    closer = marks.closer[kReply];
    const auto tags = Tags(ending);
    if (!absl::StrContains(ending, closer) && !tags.empty()) closer = tags.back();
  }
  for (const Turn next : kTurns) {
    std::string_view rest = IsAssistant(next) ? marks.lead[turn] : marks.between[turn][next];
    const bool closed = !closer.empty() && absl::StrContains(rest, closer);
    rest.remove_prefix(closed ? rest.find(closer) + closer.size()
                              : CommonStart(rest, ending).size());
    rest = absl::StripAsciiWhitespace(rest);
    const auto tags = Tags(rest);
    marks.opening[turn][next] = !tags.empty() && rest.starts_with(tags[0]) ? tags[0] : rest;
  }
}

}  // namespace

CallStyle LearnCallStyle(const Tokenizer& tokenizer) {
  for (const bool null_content : {false, true}) {
    for (const bool as_text : {false, true}) {
      const CallStyle style{
          .shown = true, .arguments_as_text = as_text, .null_content = null_content};
      if (Prober(tokenizer, Json::object(), style).After(kCall, {})) return style;
    }
  }
  return {};
}

absl::StatusOr<TurnMarks> LearnTurnMarks(const Tokenizer& tokenizer, const Json& variables,
                                         CallStyle style, std::span<const int32_t> stop_token_ids) {
  const Prober prober(tokenizer, variables, style);
  TurnMarks marks;
  for (const int32_t id : stop_token_ids) {
    marks.stops.push_back(tokenizer.Decode({&id, 1}, /*skip_special_tokens=*/false));
  }
  std::erase(marks.stops, "");
  for (const Turn turn : kTurns) {
    for (const Turn next : kTurns) {
      const auto text = prober.After(turn, {prober.Message(next, kOther, turn == kTool ? 1 : 0)});
      marks.between[turn][next] = text.value_or("");
      marks.shown[turn] |= text.has_value();
    }
  }
  for (const Turn before : {kUser, kSystem, kReply, kTool}) LearnLead(prober, before, marks);
  marks.lead[kCall] = marks.lead[kReply];
  marks.first_lead = FirstLead(prober, marks.lead[kUser]);
  for (const Turn turn : {kReply, kCall}) LearnEnding(prober, turn, marks);

  if (!marks.shown[kReply] || absl::StripAsciiWhitespace(marks.lead[kUser]).empty()) {
    return BadInput("the chat template ",
                    marks.shown[kReply] ? "writes nothing that marks where a reply starts"
                                        : "does not render the assistant's messages",
                    "; set tokenizer.chat_template to one that does");
  }
  return marks;
}

}  // namespace hone
