#include "services/rollout/http/prompts.h"

#include <algorithm>
#include <mutex>
#include <span>

#include "absl/strings/match.h"
#include "common/base/status.h"
#include "common/text/cells.h"
#include "common/text/chat_variables.h"
#include "services/rollout/http/errors.h"
#include "services/rollout/http/limits.h"

namespace hone {
namespace {

using Type = Json::value_t;

absl::StatusOr<RequestPrompt> Tokenize(const ServedModel& model, std::string text,
                                       bool add_special_tokens) {
  // Tokenizing takes far more memory than the text does, so long texts take turns.
  constexpr size_t kLongText = 128 << 10;
  static std::mutex long_texts;
  std::unique_lock turn(long_texts, std::defer_lock);
  if (text.size() > kLongText) turn.lock();
  HONE_ASSIGN_OR_RETURN(auto ids, model.tokenizer->Encode(text, add_special_tokens));
  return RequestPrompt{std::move(ids), std::move(text)};
}

absl::Status ReadPlainPrompts(RequestParameters& given, const ServedModel& model, int32_t vocab,
                              CompletionRequest& request) {
  const Json& prompt = given.Any("prompt");
  const bool add_special_tokens = given.Flag("add_special_tokens", /*otherwise=*/true);
  HONE_RETURN_IF_ERROR(given.Finish());
  const bool several = prompt.is_array() && !prompt.empty() && !prompt[0].is_number();
  const std::span<const Json> items =
      several ? std::span(prompt.get_ref<const Json::array_t&>()) : std::span(&prompt, 1);
  if (items.size() * request.n() > kMostChoices) {
    return BadParameter("prompt", absl::StrCat("and `n` ask for more than the limit of ",
                                               kMostChoices, " choices"));
  }
  for (const Json& item : items) {
    if (item.is_string()) {
      HONE_ASSIGN_OR_RETURN(request.prompts.emplace_back(),
                            Tokenize(model, item.get<std::string>(), add_special_tokens));
      continue;
    }
    const auto ids = item.is_array() ? ReadTokenIds(item, vocab) : std::nullopt;
    if (!ids) {
      return BadParameter("prompt", absl::StrCat("must be text, a list of token ids from 0 to ",
                                                 vocab - 1, ", or a list of either"));
    }
    request.prompts.push_back(
        {*ids, request.echo ? model.tokenizer->Decode(*ids, request.skip_special_tokens) : ""});
  }
  return absl::OkStatus();
}

// Null if the model is to see none.
Json ReadTools(RequestParameters& given, const ServedModel& model) {
  const Json& tools = given.OfType("tools", Type::array);
  const auto is_function = [](const Json& tool) {
    return !StringIn(Member(Member(tool, "function"), "name")).empty();
  };
  if (tools.size() > kMostTools || !std::all_of(tools.begin(), tools.end(), is_function)) {
    given.Refuse("tools", absl::StrCat("must be at most ", kMostTools, R"( items like {"type": )",
                                       R"("function", "function": {"name": "f", ...}})"));
  }
  const Json& choice = given.Any("tool_choice");
  if (!choice.is_null() && choice != "auto" && choice != "none") {
    given.Refuse("tool_choice", R"(must be "auto" or "none"; hone cannot force a call)");
  }
  if (choice == "none" || tools.empty()) return nullptr;
  if (!model.parser.parses_tool_calls()) {
    given.Refuse("tools", "needs a chat template that writes calls in a format that hone reads");
  }
  return tools;
}

Json ReadTemplateSettings(RequestParameters& given, const ServedModel& model) {
  Json settings = Json::object();
  if (model.defaults.thinking) settings["enable_thinking"] = *model.defaults.thinking;

  const std::string& source = model.tokenizer->chat_template();
  if (const Json& effort = given.OfType("reasoning_effort", Type::string); effort.is_string()) {
    const bool switches = effort == "none" && absl::StrContains(source, "enable_thinking");
    if (switches) {
      settings["enable_thinking"] = false;
    } else if (absl::StrContains(source, "reasoning_effort")) {
      settings["reasoning_effort"] = effort;
    } else if (effort != "none" || absl::StrContains(source, "think>")) {
      given.Refuse("reasoning_effort", "has no such value in this model's chat template");
    }
  }
  for (const auto& [name, value] : given.OfType("chat_template_kwargs", Type::object).items()) {
    if (name == "messages" || name == "tools" || name == "add_generation_prompt") {
      given.Refuse("chat_template_kwargs", absl::StrCat("cannot set ", name));
    }
    if (!value.is_null()) settings[name] = value;
  }
  return settings;
}

// Some templates join the system messages one by one, copying the whole each time, and a template
// that runs out of memory ends the process.
absl::Status CheckSystemMessages(const Conversation& conversation) {
  size_t count = 0;
  size_t bytes = 0;
  for (const Message& message : conversation.messages) {
    if (message.role != "system" && message.role != "developer") continue;
    ++count;
    bytes += message.content.value_or("").size();
  }
  if (count * bytes <= kMostSystemCopies) return absl::OkStatus();
  return BadParameter("messages", "has too many system messages for their size; join them");
}

absl::Status ReadChatPrompt(RequestParameters& given, const ServedModel& model,
                            CompletionRequest& request) {
  const Json& messages = given.Any("messages");
  if (!messages.is_array() || messages.empty() || messages.size() > kMostMessages) {
    given.Refuse("messages", absl::StrCat("must be a list of 1 to ", kMostMessages, " messages"));
  }
  if (!model.tokenizer->has_chat_template()) {
    given.Refuse("messages", "needs a chat template, and this model has none; use /v1/completions");
  }
  request.tools = ReadTools(given, model);
  request.parallel_calls = given.Flag("parallel_tool_calls", /*otherwise=*/true);
  Json settings = ReadTemplateSettings(given, model);
  given.Unsupported("add_generation_prompt", true);
  given.Unsupported("continue_final_message", false);
  given.Unsupported("add_special_tokens", false);
  HONE_RETURN_IF_ERROR(given.Finish());

  // As an example is read, so that a message that a template would drop in silence is refused.
  Conversation conversation(RowUse::kExample);
  HONE_RETURN_IF_ERROR(Blame(conversation.AddMessages(messages), "messages"));
  HONE_RETURN_IF_ERROR(CheckSystemMessages(conversation));
  for (const Json& tool : request.tools) conversation.tools.push_back(&tool);
  Json variables = ChatVariables(*model.tokenizer, model.call_style, conversation, RowUse::kExample,
                                 std::move(settings));
  variables["add_generation_prompt"] = true;
  absl::StatusOr<std::string> text = model.tokenizer->RenderChat(variables);
  HONE_RETURN_IF_ERROR(Blame(text.status(), "messages"));
  HONE_ASSIGN_OR_RETURN(request.prompts.emplace_back(),
                        Tokenize(model, *std::move(text), /*add_special_tokens=*/false));
  return absl::OkStatus();
}

}  // namespace

std::optional<std::vector<int32_t>> ReadTokenIds(const Json& list, int32_t vocab) {
  std::vector<int32_t> ids;
  for (const Json& id : list) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= vocab) return std::nullopt;
    ids.push_back(id.get<int32_t>());
  }
  return ids;
}

absl::Status ReadPrompts(RequestParameters& given, const ServedModel& model, int32_t vocab,
                         CompletionRequest& request) {
  HONE_RETURN_IF_ERROR(request.chat ? ReadChatPrompt(given, model, request)
                                    : ReadPlainPrompts(given, model, vocab, request));
  for (const RequestPrompt& prompt : request.prompts) {
    if (!prompt.ids.empty()) continue;
    return BadParameter(request.chat ? "messages" : "prompt", "must come to at least one token");
  }
  return absl::OkStatus();
}

}  // namespace hone
