#include "services/orchestrator/data/row_format.h"

#include <algorithm>
#include <array>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "re2/re2.h"

namespace hone {
namespace {

constexpr std::array kPromptNames = {"prompt",      "messages", "question", "problem",
                                     "instruction", "query",    "input",    "text"};
constexpr std::array kAnswerNames = {"answer", "ground_truth", "final_answer", "solution",
                                     "target", "label",        "output"};

std::string AsText(const Json& value) {
  return value.is_string() ? value.get<std::string>() : DumpJson(value);
}

std::vector<RightAnswer> ReadRightAnswers(const Json& answer) {
  if (answer.is_object()) return {};
  std::vector<RightAnswer> answers;
  for (const Json& item : answer) {  // a lone value iterates as a list of one
    if (item.is_structured() || item.is_null()) return {};
    answers.push_back({AsText(item), item.is_number()});
  }
  return answers;
}

Columns ReadColumns(const Json& row) {
  Columns columns;
  for (const auto& [name, value] : row.items()) {
    if (value.is_null()) continue;
    columns.emplace(name, AsText(value));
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
    const Json& answer = Member(row, column->first);
    reference.right_answers = ReadRightAnswers(answer);
    reference.answer_is_structured = answer.is_structured();
  } else if (!spec_.answer_column().empty()) {
    return BadInput("the column ", Quoted(answer_column_), " (", key_,
                    ".answer_column) is missing or null; ", DescribeColumns(reference.columns));
  }
  return reference;
}

absl::Status RowFormat::CheckTemplate(const Columns& columns) const {
  static const LazyRE2 kJinja = {R"((?:^|[^\w^}])(\{\{\s*([\pL\pN_]+)\s*\}\}))"};
  static const LazyRE2 kLatex = {R"((\\[a-zA-Z]+\{+([^{}]+)\}+))"};
  const std::string& text = spec_.prompt_template();
  if (text.empty()) return absl::OkStatus();
  std::string_view piece, name;
  for (std::string_view rest = text; RE2::FindAndConsume(&rest, *kJinja, &piece, &name);) {
    if (FindColumn(columns, name) == nullptr) continue;
    return BadInput(key_, ".prompt_template is not Jinja; write {", name, "} in place of ", piece);
  }
  for (std::string_view rest = text; RE2::FindAndConsume(&rest, *kLatex, &piece, &name);) {
    if (!IsAnswerColumn(name) || FindColumn(columns, name) == nullptr) continue;
    return BadInput(key_, ".prompt_template would show the model the answer, since ", piece,
                    " is filled in from the column ", Quoted(name), "; leave its braces empty");
  }
  bool uses_column = false;
  FillPlaceholders(text, [&](std::string_view placeholder) {
    uses_column |= FindColumn(columns, placeholder) != nullptr;
    return std::nullopt;
  });
  if (uses_column) return absl::OkStatus();
  return BadInput(key_, ".prompt_template uses no column, so every prompt would be the same; ",
                  "put one in single braces, as in {",
                  prompt_column_.empty() ? "column" : prompt_column_, "}; ",
                  DescribeColumns(columns));
}

bool RowFormat::ShowsAnswer() const {
  return std::ranges::any_of(template_columns_,
                             [this](const std::string& name) { return IsAnswerColumn(name); });
}

bool RowFormat::IsAnswerColumn(std::string_view name) const {
  return absl::EqualsIgnoreCase(name, answer_column_);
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
