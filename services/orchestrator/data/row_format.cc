#include "services/orchestrator/data/row_format.h"

#include <array>

#include "absl/strings/str_join.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/text/cells.h"
#include "services/orchestrator/data/row_images.h"

namespace hone {
namespace {

constexpr auto kPromptNames =
    std::to_array<std::string_view>({"prompt", "messages", "question", "problem", "instruction",
                                     "query", "input", "text", "conversations"});
constexpr auto kAnswerNames =
    std::to_array<std::string_view>({"answer", "ground_truth", "final_answer", "solution", "target",
                                     "label", "output", "reward_model.ground_truth"});

constexpr auto kReplyNames = std::to_array<std::string_view>({"completion", "response"});

std::vector<RightAnswer> ReadRightAnswers(const Json& answer) {
  if (answer.is_object()) return {};
  std::vector<RightAnswer> answers;
  for (const Json& item : answer) {  // a lone value iterates as a list of one
    if (item.is_structured() || item.is_null()) return {};
    answers.push_back({AsText(item), item.is_number()});
  }
  return answers;
}

absl::Status NeedsTemplate(std::string_view what) {
  return BadInput(what, " needs a chat template, and the model has none; ",
                  "set tokenizer.chat_template");
}

}  // namespace

RowFormat::RowFormat(v1::DataSpec spec, std::string key, const Json& first_row, bool examples)
    : spec_(std::move(spec)),
      key_(std::move(key)),
      prompt_column_(spec_.prompt_column()),
      answer_column_(spec_.answer_column()),
      template_(spec_.prompt_template(), key_),
      examples_(examples) {
  if (prompt_column_.empty()) prompt_column_ = FirstColumn(first_row, kPromptNames);
  if (answer_column_.empty()) answer_column_ = FirstColumn(first_row, kAnswerNames);
  if (answer_column_.empty() && examples_) answer_column_ = FirstColumn(first_row, kReplyNames);
}

// Null if the row's answer is not a message.
Json RowFormat::LastReply(const Json& row) const {
  const Json& cell = Cell(row, answer_column_.empty() ? prompt_column_ : answer_column_);
  Conversation chat(RowUse::kPrompt, spec_.has_image_column());
  if (!HoldsMessages(cell) || !chat.AddMessages(cell).ok()) return nullptr;
  const Message& last = chat.messages.back();
  return last.role == "assistant" && last.content ? Json(*last.content) : Json();
}

absl::StatusOr<Reference> RowFormat::ReadReference(const Json& row) const {
  HONE_ASSIGN_OR_RETURN(Reference reference, ReadAnswer(row));
  reference.columns = ReadColumns(row);
  return reference;
}

absl::StatusOr<Reference> RowFormat::ReadAnswer(const Json& row) const {
  Reference reference;
  const Json reply = examples_ ? LastReply(row) : Json();
  const Json& answer =
      reply.is_null() ? Cell(row, answer_column_.empty() ? "answer" : answer_column_) : reply;
  if (!answer.is_null()) {
    reference.answer = AsText(answer);
    reference.right_answers = ReadRightAnswers(answer);
    reference.answer_is_structured = answer.is_structured();
  } else if (!spec_.answer_column().empty()) {
    return MissingColumn(row, answer_column_, key_ + ".answer_column");
  }
  return reference;
}

absl::Status RowFormat::CheckTemplate(const Json& first_row) const {
  return template_.Check(first_row, prompt_column_, answer_column_);
}

absl::Status RowFormat::AddPrompt(const Json& row, bool chat, Conversation& prompt) const {
  if (!template_.empty()) {
    HONE_ASSIGN_OR_RETURN(std::string text, template_.Fill(row));
    prompt.Add("user", StringIn(prompt.Keep(std::move(text))));
    return absl::OkStatus();
  }
  if (prompt_column_.empty()) {
    return BadInput("no prompt column (", absl::StrJoin(kPromptNames, ", "), "); ",
                    DescribeColumns(ReadColumns(row)), "; set ", key_, ".prompt_column or ", key_,
                    ".prompt_template");
  }
  const Json& cell = Cell(row, prompt_column_);
  if (cell.is_null()) return MissingColumn(row, prompt_column_);
  if (cell.is_object()) {
    return BadInput("the prompt column ", Quoted(prompt_column_), " must hold text or messages");
  }
  if (cell.is_array()) {
    HONE_RETURN_IF_ERROR(prompt.AddMessages(cell));
  } else if (chat && HoldsMessages(cell)) {
    // Text that only looks like a prompt's messages is text.
    const bool meant = prompt_column_ == "messages" || prompt_column_ == "conversations";
    if (!prompt.AddMessages(cell).ok() || (!meant && prompt.messages.back().role == "assistant")) {
      prompt.messages.clear();
    }
  }
  if (examples_ && prompt.messages.size() > 1 && prompt.messages.back().role == "assistant") {
    prompt.messages.pop_back();
  }
  if (!prompt.messages.empty()) {
    if (prompt.messages.back().role == "assistant") {
      return BadInput("the messages end with the assistant's, which would show the model the ",
                      "reply; end them with the user's, and put the answer in a column of its own");
    }
    if (!chat) return NeedsTemplate("a list of messages");
    if (prompt_column_ == "conversations") prompt.AddSystemPrompt(StringIn(Cell(row, "system")));
    return prompt.ReadSettings(row);
  }
  std::string_view text = prompt.Text(cell);
  // Alpaca's rows split a prompt in two.
  if (spec_.prompt_column().empty() && prompt_column_ == "instruction") {
    if (const Json& input = Cell(row, "input"); !input.is_null() && input != "") {
      text = StringIn(prompt.Keep(absl::StrCat(text, "\n", AsText(input))));
    }
  }
  prompt.Add("user", text);
  return absl::OkStatus();
}

absl::StatusOr<Conversation> RowFormat::ReadPrompt(const Json& row, bool chat) const {
  Conversation prompt(RowUse::kPrompt, spec_.has_image_column());
  HONE_RETURN_IF_ERROR(AddPrompt(row, chat, prompt));
  HONE_RETURN_IF_ERROR(PlaceImages(row, spec_, prompt));
  const Message& last = prompt.messages.back();
  if (last.source == nullptr && last.parts == nullptr && IsBlank(last.content.value_or(""))) {
    return BadInput("the prompt is empty");
  }
  if (!chat && !spec_.system_prompt().empty()) return NeedsTemplate(key_ + ".system_prompt");
  prompt.AddSystemPrompt(spec_.system_prompt());
  return prompt;
}

}  // namespace hone
