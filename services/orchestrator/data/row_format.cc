#include "services/orchestrator/data/row_format.h"

#include <array>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "common/base/printable.h"
#include "common/base/status.h"

namespace hone {
namespace {

constexpr std::array kPromptNames = {"prompt",      "messages", "question", "problem",
                                     "instruction", "query",    "input",    "text"};
constexpr std::array kAnswerNames = {"answer", "ground_truth", "final_answer", "solution",
                                     "target", "label",        "output"};

Columns ReadColumns(const Json& row) {
  Columns columns;
  for (const auto& [name, value] : row.items()) {
    if (value.is_null()) continue;
    columns.emplace(name, value.is_string() ? value.get<std::string>() : DumpJson(value));
  }
  return columns;
}

std::string Choose(const std::string& named, std::span<const char* const> usual, const Json& row) {
  if (!named.empty()) return named;
  Columns names;  // nulls too: a first row with no value still shows which column is meant
  for (const auto& column : row.items()) names[column.key()];
  for (const char* name : usual) {
    if (FindColumn(names, name) != nullptr) return name;
  }
  return "";
}

// OpenAI's format also allows a list of parts, which text models' templates do not take.
absl::StatusOr<Json> ReadContent(const Json& content) {
  if (content.is_string()) return content;
  if (!content.is_array()) return BadInput("needs text in `content`");
  std::string text;
  for (const Json& part : content) {
    if (!Member(part, "text").is_string()) return BadInput("has a part that is not text");
    text += part["text"].get<std::string>();
  }
  return text;
}

absl::StatusOr<Json> ReadMessages(Json messages) {
  if (messages.empty()) return BadInput("the list of messages is empty");
  int number = 0;
  for (Json& message : messages) {
    ++number;
    if (!Member(message, "role").is_string()) {
      return BadInput("message ", number, R"( must look like {"role": "user", "content": "..."})");
    }
    message["role"] = absl::AsciiStrToLower(message["role"].get<std::string>());
    if (Member(message, "content").is_null() && message.contains("tool_calls")) continue;
    const absl::StatusOr<Json> content = ReadContent(Member(message, "content"));
    if (!content.ok()) return BadInput("message ", number, " ", content.status().message());
    message["content"] = *content;
  }
  if (messages.back()["role"] == "assistant") {
    return BadInput("the messages end with the assistant's, which would show the model the reply; ",
                    "end them with the user's, and put the answer in a column of its own");
  }
  return messages;
}

Json Message(std::string_view role, const Json& content) {
  return {{"role", role}, {"content", content}};
}

}  // namespace

RowFormat::RowFormat(v1::DataSpec spec, std::string key, const Json& first_row)
    : spec_(std::move(spec)),
      key_(std::move(key)),
      prompt_column_(Choose(spec_.prompt_column(), kPromptNames, first_row)),
      answer_column_(Choose(spec_.answer_column(), kAnswerNames, first_row)),
      template_columns_(RequiredPlaceholders(spec_.prompt_template())) {}

absl::StatusOr<Reference> RowFormat::ReadReference(const Json& row) const {
  Reference reference{.columns = ReadColumns(row)};
  const auto* column =
      FindColumn(reference.columns, answer_column_.empty() ? "answer" : answer_column_);
  if (column != nullptr) {
    reference.answer = column->second;
    reference.answer_is_number = Member(row, column->first).is_number();
  } else if (!spec_.answer_column().empty()) {
    return BadInput("the column ", Quoted(answer_column_), " (", key_,
                    ".answer_column) is missing or null; ", DescribeColumns(reference.columns));
  }
  return reference;
}

absl::StatusOr<Json> RowFormat::FindPrompt(const Json& row, const Columns& columns) const {
  if (!spec_.prompt_template().empty()) {
    for (const std::string& name : template_columns_) {
      if (FindColumn(columns, name) != nullptr) continue;
      return BadInput("the column ", Quoted(name), " (in ", key_,
                      ".prompt_template) is missing or null; ", DescribeColumns(columns));
    }
    return FillPlaceholders(spec_.prompt_template(), [&columns](std::string_view name) {
      const auto* column = FindColumn(columns, name);
      return column == nullptr ? std::nullopt : std::optional(column->second);
    });
  }
  if (prompt_column_.empty()) {
    return BadInput("no prompt column (", absl::StrJoin(kPromptNames, ", "), "); ",
                    DescribeColumns(columns), "; set ", key_, ".prompt_column or ", key_,
                    ".prompt_template");
  }
  const auto* column = FindColumn(columns, prompt_column_);
  if (column == nullptr) {
    return BadInput("the prompt column ", Quoted(prompt_column_), " is missing or null; ",
                    DescribeColumns(columns));
  }
  const Json& value = Member(row, column->first);
  if (value.is_array()) return ReadMessages(value);
  if (value.is_object()) {
    return BadInput("the prompt column ", Quoted(column->first), " must hold text or messages");
  }
  // Alpaca's rows split a prompt in two.
  const auto* input = FindColumn(columns, "input");
  const bool alpaca = spec_.prompt_column().empty() && prompt_column_ == "instruction" &&
                      input != nullptr && !input->second.empty();
  return alpaca ? column->second + "\n" + input->second : column->second;
}

absl::StatusOr<Json> RowFormat::ReadPrompt(const Json& row, const Columns& columns,
                                           bool chat) const {
  HONE_ASSIGN_OR_RETURN(Json prompt, FindPrompt(row, columns));
  if (prompt.is_string() &&
      absl::StripAsciiWhitespace(prompt.get_ref<const std::string&>()).empty()) {
    return BadInput("the prompt is empty");
  }
  const bool system = !spec_.system_prompt().empty();
  if (!chat) {
    if (prompt.is_string() && !system) return prompt;
    return BadInput(system ? key_ + ".system_prompt" : "a list of messages",
                    " needs a chat template, and the model has none; set tokenizer.chat_template");
  }
  if (prompt.is_string()) prompt = Json::array({Message("user", prompt)});
  if (system && prompt.front()["role"] != "system") {
    prompt.insert(prompt.begin(), Message("system", spec_.system_prompt()));
  }
  return prompt;
}

}  // namespace hone
