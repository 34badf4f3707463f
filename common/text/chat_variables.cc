#include "common/text/chat_variables.h"

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "common/text/cells.h"

namespace hone {
namespace {

Json TemplateMessage(const Tokenizer& tokenizer, CallStyle style, const Message& message,
                     RowUse use) {
  Json result = {{"role", message.role}, {"content", message.content.value_or("")}};
  if (message.parts != nullptr) {
    Json& parts = result["content"] = Json::array();
    for (const Json& part : *message.parts) {
      parts.push_back(part.is_string() ? Json{{"type", "text"}, {"text", part}}
                                       : Json{{"type", "image"}});
    }
  }
  if (message.source == nullptr) return result;
  constexpr std::array kRead = {"role", "from", "content", "value", "tool_calls", "function_call"};
  for (const auto& [name, value] : message.source->items()) {
    const auto is_name = [&name](const char* read) { return absl::EqualsIgnoreCase(name, read); };
    // A file with columns gives every message every key, as a null.
    if (!value.is_null() && std::ranges::none_of(kRead, is_name)) result[name] = value;
  }
  if (use == RowUse::kExample) {
    if (Json reasoning = Member(result, "reasoning"); reasoning.is_string()) {
      result.emplace("reasoning_content", std::move(reasoning));
    }
    if (message.role == "developer" && !absl::StrContains(tokenizer.chat_template(), "developer")) {
      result["role"] = "system";
    }
  }
  if (message.calls == nullptr) {
    // A prompt's calls that are in no known form go to the template as they are.
    for (const char* key : {"tool_calls", "function_call"}) {
      const Json& calls = Member(*message.source, key);
      if (use == RowUse::kPrompt && !IsAbsent(calls)) result[key] = calls;
    }
    if (!message.content) result["content"] = nullptr;
    if (!message.content && !message.source->contains("content")) result.erase("content");
    return result;
  }
  if (!message.content && style.null_content) result["content"] = nullptr;
  for (Json& call : result["tool_calls"] = *message.calls) {
    Json& arguments = call["function"]["arguments"];
    if (style.arguments_as_text && !arguments.is_string()) arguments = SpacedJson(arguments);
  }
  return result;
}

}  // namespace

Json ChatVariables(const Tokenizer& tokenizer, CallStyle style, const Conversation& conversation,
                   RowUse use, Json settings) {
  settings["add_generation_prompt"] = use == RowUse::kPrompt;
  if (!conversation.tools.empty()) settings["tools"] = Json::array();
  for (const Json* tool : conversation.tools) {
    const bool bare = !tool->contains("function");
    settings["tools"].push_back(bare ? Json{{"type", "function"}, {"function", *tool}} : *tool);
  }
  Json& messages = settings["messages"] = Json::array();
  for (const Message& message : conversation.messages) {
    messages.push_back(TemplateMessage(tokenizer, style, message, use));
  }
  return settings;
}

}  // namespace hone
