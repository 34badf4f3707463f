#include "common/text/conversation.h"

#include <array>
#include <span>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/text/cells.h"
#include "common/text/parse_row.h"
#include "re2/re2.h"

namespace hone {
namespace {

constexpr std::string_view kFunctionCall = "function_call";

// Empty for a name that is not known.
std::string_view UsualRole(std::string_view name) {
  static constexpr auto kRoles =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"user", "user"},
                                                                    {"assistant", "assistant"},
                                                                    {"system", "system"},
                                                                    {"tool", "tool"},
                                                                    {"developer", "developer"},
                                                                    {"human", "user"},
                                                                    {"gpt", "assistant"},
                                                                    {"chatgpt", "assistant"},
                                                                    {"model", "assistant"},
                                                                    {"bot", "assistant"},
                                                                    {kFunctionCall, "assistant"},
                                                                    {"observation", "tool"},
                                                                    {"function", "tool"},
                                                                    {"ipython", "tool"}});
  for (const auto& [spelling, role] : kRoles) {
    if (absl::EqualsIgnoreCase(name, spelling)) return role;
  }
  return "";
}

// Empty for a value that is not a message.
std::string_view RoleOf(const Json& item) {
  static constexpr auto kContentKeys =
      std::to_array<std::string_view>({"content", "value", "tool_calls", kFunctionCall});
  if (FirstColumn(item, kContentKeys).empty()) return "";
  const Json& role = Cell(item, "role");
  return UsualRole(StringIn(role.is_null() ? Cell(item, "from") : role));
}

// The same for the first message of text that lies between `open` and `close`. It is not parsed,
// so that a broken list is still told from prose.
std::string_view RoleInText(const Json& cell, char open, char close) {
  static const LazyRE2 kOpening = {
      R"re((?i)(?:\[\s*'?)?\{\s*["'](?:role|content|from|value)["']\s*:)re"};
  static const LazyRE2 kRole = {R"re((?i)["'](?:role|from)["']\s*:\s*["']([^"']*))re"};
  static const LazyRE2 kContent = {
      R"re((?i)["'](?:content|value|tool_calls|function_call)["']\s*:)re"};
  const std::string_view text = absl::StripAsciiWhitespace(StringIn(cell));
  if (!text.starts_with(open) || !text.ends_with(close)) return "";
  std::string_view rest = text;
  std::string_view role;
  const bool found = RE2::Consume(&rest, *kOpening) && RE2::PartialMatch(text, *kContent) &&
                     RE2::PartialMatch(text, *kRole, &role);
  return found ? UsualRole(role) : "";
}

// The source of a part that is an image, which is null if it only marks the place of one.
std::optional<Json> ImageIn(const Json& part) {
  const std::string_view type = StringIn(Member(part, "type"));
  if (type == "text") return std::nullopt;
  const bool image = type == "image" || type == "image_url" || type == "input_image";
  for (const std::string_view key : {"image", "image_url", "url", "path"}) {
    if (const Json& source = Member(part, key);
        !IsAbsent(source) && (image || key.starts_with("image")))
      return source;
  }
  return image ? std::optional(Json()) : std::nullopt;
}

}  // namespace

bool HoldsMessages(const Json& cell) {
  if (cell.is_array()) return !cell.empty() && !RoleOf(cell[0]).empty();
  return !RoleInText(cell, '[', ']').empty();
}

bool HoldsReplies(const Json& cell) {
  return HoldsMessages(cell) || RoleOf(cell) == "assistant" ||
         RoleInText(cell, '{', '}') == "assistant";
}

std::string_view Message::reasoning_key() const {
  if (source == nullptr || source->size() <= 2) return "";
  for (const char* key : kReasoningKeys) {
    if (!IsBlank(StringIn(Member(*source, key)))) return key;
  }
  return "";
}

const Json& Conversation::Keep(Json value) { return kept_.emplace_front(std::move(value)); }

std::string_view Conversation::Text(const Json& value) {
  return StringIn(value.is_string() ? value : Keep(SpacedJson(value)));
}

absl::StatusOr<const Json*> Conversation::Parsed(const Json& cell) {
  if (!cell.is_string()) return &cell;
  const std::string_view text = StringIn(cell);
  if (IsBlank(text)) return &Keep(nullptr);
  absl::StatusOr<Json> value = ParseValue(text);
  if (value.ok()) return &Keep(*std::move(value));
  static const LazyRE2 kPython = {R"(^\s*[\[{][\[{(\s]*')"};
  if (!RE2::PartialMatch(text, *kPython)) return value.status();
  return BadInput("this is Python's notation, with single quotes; write it with json.dumps");
}

absl::Status Conversation::ReadContent(const Json& content, Message& message) {
  if (content.is_null()) return BadInput("needs text in `content`");
  if (!content.is_array()) {
    message.content = Text(content);
    return absl::OkStatus();
  }
  // OpenAI's format also allows a list of parts, which text models' templates do not take.
  std::string text;
  Json parts = Json::array();
  bool has_image = false;
  for (const Json& part : content) {
    const std::optional<Json> image = ImageIn(part);
    if (image && takes_images_ && message.role != "assistant") {
      parts.push_back({{"image", *image}});
      has_image = true;
    } else if (Member(part, "text").is_string()) {
      text += StringIn(parts.emplace_back(part["text"]));
    } else {
      return BadInput(
          "has a part that is not text",
          image ? "; images are read only from the prompts of a run with model.vlm" : "");
    }
  }
  message.content = StringIn(Keep(std::move(text)));
  if (has_image) message.parts = &Keep(std::move(parts));
  return absl::OkStatus();
}

absl::StatusOr<const Json*> Conversation::ReadCalls(const Json& cell) {
  HONE_ASSIGN_OR_RETURN(const Json* given, Parsed(cell));
  if (given->empty()) return nullptr;
  Json calls = given->is_array() ? *given : Json::array({*given});
  for (Json& call : calls) {
    if (Member(call, "function").is_null()) {
      call = {{"id", Member(call, "id")}, {"type", "function"}, {"function", call}};
    }
    if (Member(call, "id").is_null()) call.erase("id");
    if (Member(call, "type").is_null()) call["type"] = "function";
    Json& function = call["function"];
    if (!Member(function, "name").is_string()) {
      return BadInput(R"(a call must look like {"function": {"name": "f", "arguments": {...}}})");
    }
    Json& arguments = function["arguments"];
    const absl::StatusOr<const Json*> parsed = Parsed(arguments);
    if (parsed.ok() && ((*parsed)->is_object() || (*parsed)->is_null())) {
      if (!arguments.is_object()) arguments = (*parsed)->is_null() ? Json::object() : **parsed;
    } else if (use_ == RowUse::kExample) {
      return BadInput("the arguments of ", Quoted(StringIn(function["name"])),
                      " must be a JSON object", parsed.ok() ? "" : ": ", parsed.status().message());
    }
  }
  return &Keep(std::move(calls));
}

absl::StatusOr<Message> Conversation::ReadMessage(const Json& item) {
  const Json* role = &Cell(item, "role");
  const bool sharegpt = role->is_null();
  if (sharegpt) role = &Cell(item, "from");
  if (!role->is_string()) return BadInput(R"(must look like {"role": "user", "content": "..."})");
  const std::string_view name = StringIn(*role);
  Message message{.role = UsualRole(name), .source = &item};
  if (use_ == RowUse::kPrompt && !sharegpt) {
    if (message.role != name) message.role = StringIn(Keep(absl::AsciiStrToLower(name)));
  } else if (message.role.empty()) {
    return BadInput("has the role ", Quoted(name), "; use system, user, assistant or tool");
  }

  const Json* content = &Cell(item, sharegpt ? "value" : "content");
  if (content->is_null()) content = &Cell(item, sharegpt ? "content" : "value");
  if (message.role == "assistant") {
    const Json* calls = &Member(item, "tool_calls");
    if (IsAbsent(*calls)) calls = &Member(item, kFunctionCall);
    if (absl::EqualsIgnoreCase(name, kFunctionCall)) calls = std::exchange(content, &Keep(nullptr));
    const absl::StatusOr<const Json*> read = ReadCalls(*calls);
    if (!read.ok() && (use_ == RowUse::kExample || sharegpt)) {
      return WithContext(read.status(), "has a tool call that cannot be read");
    }
    message.calls = read.value_or(nullptr);
    const Json& weight = Member(item, "weight");
    message.weighted = weight != 0 && weight != false;
    if (use_ == RowUse::kExample && !weight.is_null() && message.weighted && weight != 1 &&
        weight != true) {
      return BadInput("has the weight ", Quoted(AsText(weight)), "; use 0 or 1");
    }
  }
  const bool has_calls =
      message.calls != nullptr || (use_ == RowUse::kPrompt && item.contains("tool_calls"));
  if (message.role == "tool" && content->is_array() && !content->empty() &&
      !Member(content->front(), "text").is_string()) {
    message.content = Text(*content);  // a result that is a list, and not a list of parts
  } else if (!content->is_null() || !has_calls) {
    HONE_RETURN_IF_ERROR(ReadContent(*content, message));
  }
  return message;
}

absl::Status Conversation::AddMessages(const Json& cell) {
  const absl::StatusOr<const Json*> list = Parsed(cell);
  HONE_RETURN_IF_ERROR(WithContext(list.status(), "the messages cannot be read"));
  if ((*list)->empty()) return BadInput("the list of messages is empty");
  const bool lone = use_ == RowUse::kExample && !RoleOf(**list).empty();
  if (!lone && !(*list)->is_array()) return BadInput("the messages must be a [...] list");
  const std::span<const Json> items =
      lone ? std::span(*list, 1) : std::span((*list)->get_ref<const Json::array_t&>());
  messages.reserve(messages.size() + items.size() + 1);
  int number = 0;
  for (const Json& item : items) {
    ++number;
    const absl::StatusOr<Message> message = ReadMessage(item);
    if (!message.ok()) return BadInput("message ", number, " ", message.status().message());
    messages.push_back(*message);
  }
  return absl::OkStatus();
}

void Conversation::AddSystemPrompt(std::string_view text) {
  if (text.empty() || messages.front().role == "system") return;
  if (use_ == RowUse::kExample && messages.front().role == "developer") return;
  messages.insert(messages.begin(), {"system", text});
}

absl::Status Conversation::ReadTools(const Json& cell) {
  HONE_ASSIGN_OR_RETURN(const Json* list, Parsed(cell));
  const auto bad = [] {
    return BadInput(R"(write a list like [{"type": "function", "function": {"name": "f", ...}}])");
  };
  if (list->is_null()) return absl::OkStatus();
  if (!list->is_array()) return bad();
  for (const Json& item : *list) {
    HONE_ASSIGN_OR_RETURN(const Json* tool, Parsed(item));
    if (!tool->contains("function") && !tool->contains("name")) return bad();
    tools.push_back(tool);
  }
  return absl::OkStatus();
}

absl::Status Conversation::ReadVariables(const Json& row) {
  if (const Json& cell = Cell(row, "chat_template_kwargs"); !IsAbsent(cell)) {
    const Json* given = Parsed(cell).value_or(&cell);
    if (!given->is_object() && !given->is_null()) {
      return BadInput("the column 'chat_template_kwargs' must hold a JSON object");
    }
    for (const auto& [name, value] : given->items()) {
      if (!value.is_null()) variables[name] = value;
    }
  }
  const Json& thinking = Cell(row, "enable_thinking");
  if (IsAbsent(thinking)) return absl::OkStatus();
  bool think = false;
  if (!absl::SimpleAtob(AsText(thinking), &think)) {
    return BadInput("the column 'enable_thinking' must hold true or false");
  }
  variables["enable_thinking"] = think;
  return absl::OkStatus();
}

absl::Status Conversation::ReadSettings(const Json& row) {
  const std::string_view column = IsAbsent(Cell(row, "tools")) ? "functions" : "tools";
  if (const absl::Status status = ReadTools(Cell(row, column)); !status.ok()) {
    if (use_ == RowUse::kExample) {
      return BadInput("the column '", column, "' cannot be read: ", status.message(),
                      "; if it does not hold the model's tools, rename or remove the column");
    }
    tools.clear();  // a task's column of that name may be meant for its reward
  }
  const absl::Status status = ReadVariables(row);
  return use_ == RowUse::kExample ? status : absl::OkStatus();
}

}  // namespace hone
