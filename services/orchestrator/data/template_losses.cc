#include "services/orchestrator/data/template_losses.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/text/cells.h"

namespace hone {
namespace {

// A part is left out if changing it does not change the text. Searching for it would not do, since
// a message may hold the same words.
bool Change(Json& object, const char* key) {
  if (!Member(object, key).is_string()) return false;
  object[key].get_ref<std::string&>() += 'x';
  return true;
}

bool RenameFunctions(Json& holder, const char* list) {
  if (!Member(holder, list).is_array()) return false;
  bool changed = false;
  for (Json& item : holder[list]) {
    changed |= item.contains("function") && Change(item["function"], "name");
  }
  return changed;
}

bool ChangeTools(Json& variables) { return RenameFunctions(variables, "tools"); }

bool ChangeCalls(Json& variables) {
  bool changed = false;
  for (Json& message : variables["messages"]) changed |= RenameFunctions(message, "tool_calls");
  return changed;
}

bool ChangeResults(Json& variables) {
  bool changed = false;
  for (Json& message : variables["messages"]) {
    changed |= message["role"] == "tool" && Change(message, "content");
  }
  return changed;
}

bool ChangeLastReasoning(Json& variables) {
  bool changed = false;
  for (const char* key : kReasoningKeys) changed |= Change(variables["messages"].back(), key);
  return changed;
}

int ThinkEnds(std::string_view text) {
  int count = 0;
  for (size_t at = 0; (at = text.find("</think>", at)) != std::string_view::npos; ++at) ++count;
  return count;
}

}  // namespace

std::vector<std::string_view> TemplateLosses(const ChatFormat& format,
                                             const Conversation& conversation,
                                             const RenderedChat& chat) {
  std::vector<std::string_view> losses;
  const auto note = [&losses](bool lost, std::string_view loss) {
    if (lost) losses.push_back(loss);
  };
  note(format.Ignores(conversation, ChangeTools), "leaves out the list of tools");
  note(format.Ignores(conversation, ChangeCalls), "leaves out tool calls");
  note(format.Ignores(conversation, ChangeResults), "leaves out tools' results");
  const Message& last = conversation.messages.back();
  if (last.role != "assistant") return losses;

  constexpr std::string_view kReasoning = "leaves out the last reply's reasoning";
  note(!last.reasoning_key().empty() && format.Ignores(conversation, ChangeLastReasoning),
       kReasoning);
  const std::string_view content = last.content.value_or("");
  if (const size_t end = content.find("</think>"); end != std::string_view::npos) {
    const std::string_view thought = absl::StripPrefix(content.substr(0, end), "<think>");
    note(!absl::StrContains(chat.text, absl::StripAsciiWhitespace(thought)), kReasoning);
    const TextSpan span = chat.replies.back();
    note(ThinkEnds(chat.text.substr(span.begin, span.end - span.begin)) > ThinkEnds(content),
         "adds a think block to the one in `content`; use `reasoning_content`");
  }
  note(!chat.closes_last_reply,
       "puts no end of turn after the last reply, so it cannot teach stopping");
  return losses;
}

}  // namespace hone
