#include "common/text/call_syntax.h"

#include <array>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/text/cells.h"
#include "common/text/typed_argument.h"

namespace hone {
namespace {

using Text = std::string_view;

bool Take(Text& text, Text tag) {
  Text rest = absl::StripLeadingAsciiWhitespace(text);
  if (!absl::ConsumePrefix(&rest, tag)) return false;
  text = rest;
  return true;
}

// The name of a tool or an argument, which `end` follows but is left in `text`.
std::optional<std::string> TakeName(Text& text, Text end) {
  const size_t size = text.find(end);
  const Text name = absl::StripAsciiWhitespace(text.substr(0, size));
  if (size == Text::npos || name.empty() || name.find_first_of("<>{\n") != Text::npos) return {};
  text.remove_prefix(size);
  return std::string(name);
}

// A value may quote its closing tag, so that counts only before the next value or the call's end.
std::optional<Text> TakeValue(Text& text, Text close, Text next_value, Text call_end) {
  for (size_t size = text.find(close); size != Text::npos; size = text.find(close, size + 1)) {
    const Text rest = absl::StripLeadingAsciiWhitespace(text.substr(size + close.size()));
    if (!rest.starts_with(next_value) && !rest.starts_with(call_end)) continue;
    return std::exchange(text, rest).substr(0, size);
  }
  return {};
}

// Null unless a whole JSON object comes next.
Json TakeObject(Text& text) {
  text = absl::StripLeadingAsciiWhitespace(text);
  if (!text.starts_with('{')) return nullptr;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string) {
      if (text[i] == '\\') ++i;
    } else if (text[i] == '{') {
      ++depth;
    } else if (text[i] == '}' && --depth == 0) {
      return ParseJson(std::exchange(text, text.substr(i + 1)).substr(0, i + 1)).value_or(nullptr);
    }
  }
  return nullptr;
}

Json Call(Text name, Json arguments) {
  return {{"type", "function"},
          {"function", {{"name", name}, {"arguments", std::move(arguments)}}}};
}

// {"name": "f", "arguments": {...}}. Null if it is not that.
Json TakeJsonCall(Text& text) {
  const Json call = TakeObject(text);
  const Text name = StringIn(Member(call, "name"));
  Json arguments = Member(call, call.contains("arguments") ? "arguments" : "parameters");
  if (arguments.is_null() && call.size() == 1) arguments = Json::object();
  if (arguments.is_string()) arguments = ParseJson(StringIn(arguments)).value_or(nullptr);
  return name.empty() || !arguments.is_object() ? Json() : Call(name, std::move(arguments));
}

// Qwen2.5 and Qwen3: <tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>
std::optional<ToolCalls> TakeHermes(Text& text, const Json& /*tools*/) {
  Take(text, "<tool_call>");
  Json call = TakeJsonCall(text);
  if (call.is_null() || !Take(text, "</tool_call>")) return {};
  return ToolCalls(1, call);
}

// Qwen3.5: <tool_call><function=f><parameter=x>1</parameter></function></tool_call>
std::optional<ToolCalls> TakeQwenXml(Text& text, const Json& tools) {
  if (!Take(text, "<tool_call>") || !Take(text, "<function=")) return {};
  const auto name = TakeName(text, ">");
  if (!name || !Take(text, ">")) return {};
  Json arguments = Json::object();
  while (Take(text, "<parameter=")) {
    const auto key = TakeName(text, ">");
    if (!key || !Take(text, ">")) return {};
    const auto value = TakeValue(text, "</parameter>", "<parameter=", "</function>");
    if (!value) return {};
    const Text inner = absl::StripSuffix(absl::StripPrefix(*value, "\n"), "\n");
    arguments[*key] = TypedArgument(tools, *name, *key, inner);
  }
  if (!Take(text, "</function>") || !Take(text, "</tool_call>")) return {};
  return ToolCalls(1, Call(*name, std::move(arguments)));
}

// GLM: <tool_call>f<arg_key>x</arg_key><arg_value>1</arg_value></tool_call>
std::optional<ToolCalls> TakeGlm(Text& text, const Json& tools) {
  Take(text, "<tool_call>");
  const auto name = TakeName(text, "<");
  if (!name) return {};
  Json arguments = Json::object();
  while (Take(text, "<arg_key>")) {
    const auto key = TakeName(text, "<");
    if (!key || !Take(text, "</arg_key>") || !Take(text, "<arg_value>")) return {};
    const auto value = TakeValue(text, "</arg_value>", "<arg_key>", "</tool_call>");
    if (!value) return {};
    arguments[*key] = TypedArgument(tools, *name, *key, *value);
  }
  if (!Take(text, "</tool_call>")) return {};
  return ToolCalls(1, Call(*name, std::move(arguments)));
}

// DeepSeek V3.1 writes f<sep>{"x": 1}. V3 and R1 write function<sep>f, then the JSON in a fence.
std::optional<ToolCalls> TakeDeepSeek(Text& text, const Json& /*tools*/) {
  Take(text, "<｜tool▁calls▁begin｜>");
  ToolCalls calls;
  while (Take(text, "<｜tool▁call▁begin｜>")) {
    auto name = TakeName(text, "<");
    if (!name || !Take(text, "<｜tool▁sep｜>")) return {};
    const bool fenced = *name == "function" && !text.starts_with('{');
    if (fenced) name = TakeName(text, "\n");
    if (!name || (fenced && !Take(text, "```json"))) return {};
    Json arguments = TakeObject(text);
    if (arguments.is_null() || (fenced && !Take(text, "```"))) return {};
    if (!Take(text, "<｜tool▁call▁end｜>")) return {};
    calls.push_back(Call(*name, std::move(arguments)));
  }
  if (calls.empty() || !Take(text, "<｜tool▁calls▁end｜>")) return {};
  return calls;
}

// DeepSeek V4: <invoke name="f"><parameter name="x" string="false">1</parameter></invoke>
std::optional<ToolCalls> TakeDsml(Text& text, const Json& /*tools*/) {
  constexpr Text kParameter = "<｜DSML｜ parameter name=\"";
  constexpr Text kCallEnd = "</｜DSML｜ invoke>";
  Take(text, "<｜DSML｜ calls>");
  ToolCalls calls;
  while (Take(text, "<｜DSML｜ invoke name=\"")) {
    const auto name = TakeName(text, "\"");
    if (!name || !Take(text, "\">")) return {};
    Json arguments = Json::object();
    while (Take(text, kParameter)) {
      const auto key = TakeName(text, "\"");
      const bool is_string = Take(text, R"(" string="true">)");
      if (!key || (!is_string && !Take(text, R"(" string="false">)"))) return {};
      const auto value = TakeValue(text, "</｜DSML｜ parameter>", kParameter, kCallEnd);
      if (!value) return {};
      arguments[*key] = is_string ? Json(*value) : ParseJson(*value).value_or(Json(*value));
    }
    if (!Take(text, kCallEnd)) return {};
    calls.push_back(Call(*name, std::move(arguments)));
  }
  if (calls.empty() || !Take(text, "</｜DSML｜ calls>")) return {};
  return calls;
}

// Llama 3: the whole reply is {"name": "f", "parameters": {"x": 1}}. An answer in JSON may look
// like that too, so the name must be a tool's.
std::optional<ToolCalls> TakeLlama(Text& text, const Json& tools) {
  ToolCalls calls;
  while (!IsBlank(text)) {
    const Json call = TakeJsonCall(text);
    const Text name = StringIn(Member(Member(call, "function"), "name"));
    if (name.empty() || FindTool(tools, name) == nullptr) return {};
    calls.push_back(call);
    Take(text, ";");
  }
  return calls;
}

constexpr auto kSyntaxes = std::to_array<CallSyntax>({
    {"<tool_call>", "<tool_call></tool_call>", TakeHermes},
    {"<tool_call>", "<tool_call><function=<parameter=</parameter></function></tool_call>",
     TakeQwenXml},
    {"<tool_call>", "<tool_call><arg_key></arg_key><arg_value></arg_value></tool_call>", TakeGlm},
    {"<｜tool▁calls▁begin｜>",
     "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜><｜tool▁sep｜>"
     "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
     TakeDeepSeek},
    {"<｜DSML｜ calls>", "<｜DSML｜</｜DSML｜", TakeDsml},
    {"{", "", TakeLlama, /*bare=*/true},
});

}  // namespace

std::span<const CallSyntax> CallSyntaxes() { return kSyntaxes; }

}  // namespace hone
