#include "services/orchestrator/data/turn_tail.h"

#include <algorithm>
#include <span>

#include "absl/strings/str_split.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/text/cells.h"

namespace hone {
namespace {

// Digits come through any filter unchanged.
constexpr std::string_view kReplyMark = "84601573920";
constexpr std::string_view kNewMark = "84601573921";
constexpr std::string_view kFiller = "84601573922";

using MaybeTail = absl::StatusOr<std::optional<TurnTail>>;

std::string_view RoleOf(const Json& message) { return StringIn(Member(message, "role")); }

Json Said(std::string_view role, std::string_view text) {
  return {{"role", role}, {"content", text}};
}

// Templates look up a result's call by its id or name. Mistral's ids have nine characters.
Json Call(const Json& id, const Json& name, std::string_view text) {
  return {
      {"id", id.is_string() ? id : Json("call00000")},
      {"type", "function"},
      {"function", {{"name", name.is_string() ? name : Json("f")}, {"arguments", {{"x", text}}}}}};
}

Json Calling(Json calls) { return {{"role", "assistant"}, {"tool_calls", std::move(calls)}}; }

Json CallsOf(const Json& message, std::string_view text) {
  Json calls = Json::array();
  for (const Json& call : Member(message, "tool_calls")) {
    calls.push_back(Call(Member(call, "id"), Member(Member(call, "function"), "name"), text));
  }
  return calls;
}

Json StandInsBeforeReply(const Json& history, bool count_turns) {
  Json messages = Json::array();
  for (size_t i = 0; i + 1 < history.size(); ++i) {
    const Json& message = history[i];
    const std::string_view role = RoleOf(message);
    if (role == "system" || role == "developer") {
      messages.push_back(message);
    } else if (!count_turns) {
      break;
    } else if (Json calls = CallsOf(message, kFiller); !calls.empty()) {
      messages.push_back(Calling(std::move(calls)));
    } else {
      messages.push_back(Said(role, kFiller));
      for (const char* key : {"tool_call_id", "name"}) messages.back()[key] = Member(message, key);
    }
  }
  if (!count_turns) messages.push_back(Said("user", kFiller));
  return messages;
}

// The most faithful first. Some templates want a call before a result, and some refuse several.
std::vector<Json> StandInReplies(const Json& reply, const Json& new_messages, CallStyle style) {
  Json calls = CallsOf(reply, kReplyMark);
  const bool made_calls = !calls.empty();
  for (const Json& message : new_messages) {
    if (made_calls || RoleOf(message) != "tool") break;
    calls.push_back(Call(Member(message, "tool_call_id"), Member(message, "name"), kReplyMark));
  }
  std::vector<Json> replies;
  if (style.shown && !calls.empty()) replies.push_back(Calling(calls));
  if (style.shown && calls.size() > 1) replies.push_back(Calling(Json::array({calls.back()})));
  replies.push_back(Said("assistant", kReplyMark));
  return replies;
}

// `pieces` are the template's own text around the contents. A template may trim or quote those.
void FindContents(std::span<const std::string_view> pieces, TurnTail& tail) {
  const std::string_view text = tail.text;
  tail.first_content = std::ranges::mismatch(text, pieces[0]).in1 - text.begin();
  size_t begin = tail.first_content;
  for (size_t i = 1; i < pieces.size(); ++i) {
    const size_t end = i + 1 < pieces.size() ? text.find(pieces[i], begin) : text.rfind(pieces[i]);
    if (end == std::string_view::npos || end < begin) return;
    tail.contents.push_back({begin, end});
    begin = end + pieces[i].size();
  }
}

// Renders the last `count` messages as they are, and again as marks, which show where they lie.
MaybeTail TailOf(const ChatFormat& chats, Conversation& conversation, size_t count) {
  HONE_ASSIGN_OR_RETURN(const std::string real, chats.RenderPrompt(conversation));
  const std::span added = std::span(conversation.messages).last(count);
  for (Message& message : added) message.content = kNewMark;
  HONE_ASSIGN_OR_RETURN(const std::string probe, chats.RenderPrompt(conversation));
  const auto cut = [](std::string_view text) -> std::vector<std::string_view> {
    return absl::StrSplit(text, kNewMark);
  };
  if (cut(probe).size() <= count) {
    return BadInput("the chat template leaves out a message that follows a reply, the first of ",
                    "which has the role ", Quoted(added[0].role),
                    "; set tokenizer.chat_template to one that renders them");
  }

  // The new messages' real text may hold anything, so the reply's marks are counted from the start.
  size_t in_probe = std::string::npos;
  size_t in_real = std::string::npos;
  for (size_t at = probe.find(kReplyMark); at != std::string::npos;
       at = probe.find(kReplyMark, at + 1)) {
    in_probe = at;
    in_real = real.find(kReplyMark, in_real + 1);
  }
  if (in_real == std::string::npos) return std::nullopt;
  const std::vector<std::string_view> pieces = cut(std::string_view(probe).substr(in_probe));
  if (pieces.size() <= count) return std::nullopt;
  TurnTail tail = {.text = real.substr(in_real), .words_end = kReplyMark.size()};
  FindContents(pieces, tail);
  return tail;
}

}  // namespace

absl::StatusOr<Conversation> ReadPlainPrompt(const Json& messages, const Json& tools,
                                             const Json& variables, bool takes_images) {
  Conversation conversation(RowUse::kPrompt, takes_images);
  HONE_RETURN_IF_ERROR(conversation.AddMessages(messages));
  for (const Json& tool : tools) conversation.tools.push_back(&tool);
  conversation.variables = variables;
  return conversation;
}

MaybeTail RenderTail(const ChatFormat& chats, const Json& history, const Json& new_messages,
                     const Json& tools, const Json& variables, bool count_turns) {
  const Json before = StandInsBeforeReply(history, count_turns);
  std::optional<MaybeTail> first;
  for (const Json& reply : StandInReplies(history.back(), new_messages, chats.call_style())) {
    Json messages = before;
    messages.push_back(reply);
    for (const Json& message : new_messages) messages.push_back(message);
    HONE_ASSIGN_OR_RETURN(Conversation conversation, ReadPlainPrompt(messages, tools, variables));
    MaybeTail tail = TailOf(chats, conversation, new_messages.size());
    if (tail.ok() && tail->has_value()) {
      (*tail)->after_call = reply.contains("tool_calls");
      return tail;
    }
    if (!first) first = std::move(tail);
  }
  return *std::move(first);
}

bool TailsCountTurns(const ChatFormat& chats) {
  const Json ask = Said("user", kFiller);
  const Json reply = Said("assistant", kFiller);
  const Json call = Calling(Json::array({Call({}, {}, kFiller)}));
  Json result = Said("tool", kFiller);
  result.update({{"tool_call_id", "call00000"}, {"name", "f"}});
  const auto differ = [&](const Json& history, const Json& next) {
    const auto tail = [&](bool count_turns) {
      return RenderTail(chats, history, Json::array({next}), {}, {}, count_turns)
          .value_or(std::nullopt);
    };
    const std::optional<TurnTail> whole = tail(true);
    const std::optional<TurnTail> brief = tail(false);
    return whole && brief && whole->text != brief->text;
  };
  return differ(Json::array({ask, reply, ask, reply}), ask) ||
         differ(Json::array({ask, call, result, call}), result);
}

}  // namespace hone
