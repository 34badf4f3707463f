#include "common/text/reply_parser.h"

#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/text/call_syntax.h"
#include "common/text/reply_reader.h"
#include "common/text/turn_marks.h"

namespace hone {
namespace {

constexpr std::string_view kQuestion = "7305194601";  // digits come through any filter unchanged

// What the template writes after the user's question. Empty if it refuses the conversation.
std::string AfterQuestion(const Tokenizer& tokenizer, const Json& tools, const Json& reply) {
  Json variables = {{"tools", tools}, {"add_generation_prompt", reply.is_null()}};
  variables["messages"].push_back({{"role", "user"}, {"content", kQuestion}});
  if (!reply.is_null()) variables["messages"].push_back(reply);
  const std::string text = tokenizer.RenderChat(variables).value_or("");
  const size_t question = text.rfind(kQuestion);
  return question == std::string::npos ? "" : text.substr(question);
}

// The one that reads back the call that the template wrote.
const CallSyntax* LearnSyntax(const Tokenizer& tokenizer) {
  const Json tools = Json::parse(R"([{"type": "function", "function": {"name": "f",
      "description": "F.", "parameters": {"type": "object", "required": ["x"],
      "properties": {"x": {"type": "string", "description": "X."}}}}}])");
  const Json call =
      Json::parse(R"({"type": "function", "function": {"name": "f", "arguments": {"x": "y"}}})");
  const CallStyle style = LearnCallStyle(tokenizer);
  Json given = call;
  given["id"] = "call00000";
  if (style.arguments_as_text) given["function"]["arguments"] = R"({"x": "y"})";
  const Json reply = {{"role", "assistant"},
                      {"content", style.null_content ? Json() : Json("")},
                      {"tool_calls", Json::array({given})}};
  const std::string written = AfterQuestion(tokenizer, tools, reply);
  for (const CallSyntax& syntax : CallSyntaxes()) {
    const size_t opening = written.find(syntax.opening);
    if (opening == std::string::npos) continue;
    std::string_view text = std::string_view(written).substr(opening);
    if (syntax.bare) {
      if (written.substr(0, opening) != AfterQuestion(tokenizer, tools, nullptr)) continue;
      text = text.substr(0, text.rfind('}') + 1);
    }
    if (syntax.take(text, tools) == ToolCalls(1, call)) return &syntax;
  }
  return nullptr;
}

}  // namespace

ReplyParser ReplyParser::For(const Tokenizer& tokenizer) {
  ReplyParser parser(tokenizer);
  // Any other template would lose reasoning that is kept apart from the content.
  parser.thinks_ = absl::StrContains(tokenizer.chat_template(), "think>");
  if (tokenizer.has_chat_template()) parser.syntax_ = LearnSyntax(tokenizer);
  return parser;
}

bool ReplyParser::GivesText(int32_t id, const Json& tools) const {
  const VocabularyEntry entry = tokenizer_->Entry(id);
  if (!entry.special) return true;
  if (entry.spelling == kThinkOpening || entry.spelling == kThinkClosing) return thinks_;
  return syntax_ != nullptr && !tools.empty() && absl::StrContains(syntax_->tags, entry.spelling);
}

ReplyReader ReplyParser::Reader(std::string_view prompt_text, const Json& tools) const {
  using Thinking = ReplyReader::Thinking;
  const bool open = absl::StripTrailingAsciiWhitespace(prompt_text).ends_with(kThinkOpening);
  const Thinking thinking = open ? Thinking::kOpen : Thinking::kMayOpen;
  ReplyReader reader(thinks_ ? thinking : Thinking::kNever, tools.empty() ? nullptr : syntax_,
                     tools);
  // GLM's prompt may close the block, and leave the line break after it to the model.
  if (ReplyParts none; thinks_ && prompt_text.ends_with(kThinkClosing)) {
    reader.Read(kThinkClosing, /*last=*/false, none);
  }
  return reader;
}

Json ReplyParser::Parse(std::span<const int32_t> sampled_ids, std::string_view prompt_text,
                        const Json& tools) const {
  std::vector<int32_t> ids(sampled_ids.begin(), sampled_ids.end());
  std::erase_if(ids, [&](int32_t id) { return !GivesText(id, tools); });
  ReplyParts parts;
  Reader(prompt_text, tools)
      .Read(tokenizer_->Decode(ids, /*skip_special_tokens=*/false), /*last=*/true, parts);
  Json message = {{"role", "assistant"}, {"content", std::move(parts.content)}};
  if (!parts.reasoning.empty()) message["reasoning_content"] = std::move(parts.reasoning);
  if (!parts.calls.empty()) message["tool_calls"] = std::move(parts.calls);
  return message;
}

}  // namespace hone
