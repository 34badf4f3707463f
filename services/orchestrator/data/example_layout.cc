#include "services/orchestrator/data/example_layout.h"

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "services/orchestrator/data/cells.h"

namespace hone {
namespace {

template <typename... Names>
constexpr auto List(Names... names) {
  return std::array{std::string_view(names)...};
}

constexpr auto kMessagesNames = List("messages", "conversations", "conversation");
constexpr auto kPromptNames =
    List("prompt", "question", "problem", "instruction", "query", "input");
constexpr auto kAnswerNames =
    List("completion", "response", "output", "answer", "solution", "ground_truth", "final_answer",
         "target", "label", "reward_model.ground_truth");
constexpr auto kTextNames = List("text", "content");

// The text of an optional column.
std::string_view Optional(const Json& row, std::string_view name, Conversation& conversation) {
  const Json& cell = Cell(row, name);
  const std::string_view text = cell.is_null() ? "" : conversation.Text(cell);
  return IsBlank(text) ? "" : text;
}

bool SameText(const Message& a, const Message& b) {
  return a.role == b.role && a.content == b.content;
}

}  // namespace

absl::Status ExampleLayout::ChooseColumns(const Json& row) {
  text_ = spec_.text_column();
  if (!text_.empty()) return absl::OkStatus();
  const bool answer_named = !spec_.answer_column().empty();
  const bool prompt_named = !spec_.prompt_column().empty() || !template_.empty();
  prompt_ = spec_.prompt_column().empty() ? FirstColumn(row, kPromptNames) : spec_.prompt_column();
  answer_ = answer_named ? spec_.answer_column() : FirstColumn(row, kAnswerNames);

  const std::string_view messages = FirstColumn(row, kMessagesNames);
  if (!messages.empty() && !prompt_named && (!answer_named || prompt_.empty())) {
    prompt_ = messages;
    only_messages_ = true;
    return absl::OkStatus();
  }
  if (!answer_named && !Cell(row, "chosen").is_null() && !Cell(row, "rejected").is_null()) {
    return BadInput("this is preference data, with 'chosen' and 'rejected', and algorithm sft ",
                    "learns from one reply; to train on the better ones, set ", key_,
                    ".answer_column: chosen");
  }
  if (prompt_.empty() && answer_named) prompt_ = FirstColumn(row, kTextNames);
  const bool has_prompt = !prompt_.empty() || !template_.empty();
  if (has_prompt && !answer_.empty()) return absl::OkStatus();
  if (template_.empty() && HoldsMessages(Cell(row, has_prompt ? prompt_ : answer_))) {
    return absl::OkStatus();
  }
  if (!prompt_named && !answer_named) text_ = FirstColumn(row, kTextNames);
  if (!text_.empty()) return absl::OkStatus();

  const std::string columns = DescribeColumns(ReadColumns(row));
  if (has_prompt) {
    return BadInput("no answer column (such as completion, response, output or answer); ", columns,
                    "; set ", key_, ".answer_column");
  }
  return BadInput("no known layout (messages, conversations, a prompt and an answer, or text); ",
                  columns, "; set ", key_, ".prompt_column and ", key_, ".answer_column, or ", key_,
                  ".text_column");
}

absl::StatusOr<ExampleLayout> ExampleLayout::Find(const v1::DataSpec& spec, const std::string& key,
                                                  const Json& first_row, bool chat) {
  ExampleLayout layout(spec, key, chat);
  HONE_RETURN_IF_ERROR(layout.ChooseColumns(first_row));
  if (!layout.text_.empty() && !spec.system_prompt().empty()) {
    return BadInput(key, ".system_prompt does nothing for the plain text in ", Quoted(layout.text_),
                    "; remove it, or set ", key, ".prompt_column and ", key, ".answer_column");
  }
  HONE_RETURN_IF_ERROR(layout.Read(first_row).status());
  HONE_RETURN_IF_ERROR(layout.template_.Check(first_row, layout.prompt_, layout.answer_));
  return layout;
}

std::string ExampleLayout::Describe() const {
  if (!text_.empty()) return "the plain text in " + Quoted(text_);
  if (only_messages_ || answer_.empty() || (prompt_.empty() && template_.empty())) {
    return "the messages in " + Quoted(prompt_.empty() ? answer_ : prompt_);
  }
  return absl::StrCat("the prompt in ",
                      template_.empty() ? Quoted(prompt_) : key_ + ".prompt_template",
                      " and the answer in ", Quoted(answer_));
}

absl::Status ExampleLayout::AddHistory(const Json& row, Conversation& conversation) const {
  const Json& cell = Cell(row, "history");
  if (cell.is_null() || template_.Uses("history")) return absl::OkStatus();
  if (HoldsMessages(cell)) return conversation.AddMessages(cell);
  const Json& history = *conversation.Parsed(cell).value_or(&cell);
  for (const Json& pair : history) {
    if (!pair.is_array() || pair.size() != 2 || pair[0].is_null() || pair[1].is_null()) {
      return BadInput(R"(the column 'history' must hold pairs, as in [["Hi", "Hello"]])");
    }
    conversation.Add("user", conversation.Text(pair[0]));
    conversation.Add("assistant", conversation.Text(pair[1]));
  }
  return absl::OkStatus();
}

absl::Status ExampleLayout::AddPrompt(const Json& row, Conversation& conversation) const {
  std::string_view text;
  if (template_.empty()) {
    if (prompt_.empty()) return absl::OkStatus();  // the answer is a whole conversation
    const Json& cell = Cell(row, prompt_);
    if (cell.is_null()) return MissingColumn(row, prompt_);
    if (only_messages_ || cell.is_array() || HoldsMessages(cell) ||
        StringIn(cell).starts_with("[{'role': ")) {
      return conversation.AddMessages(cell);
    }
    text = conversation.Text(cell);
    if (spec_.prompt_column().empty() && prompt_ == "instruction") {
      std::string_view input = Optional(row, "input", conversation);
      if (input.empty()) input = Optional(row, "context", conversation);
      if (!input.empty()) text = StringIn(conversation.Keep(absl::StrCat(text, "\n", input)));
    }
  } else {
    HONE_ASSIGN_OR_RETURN(std::string filled, template_.Fill(row));
    text = StringIn(conversation.Keep(std::move(filled)));
  }
  HONE_RETURN_IF_ERROR(AddHistory(row, conversation));
  conversation.Add("user", text);
  return absl::OkStatus();
}

absl::Status ExampleLayout::AddAnswer(const Json& row, Conversation& conversation) const {
  std::vector<Message>& messages = conversation.messages;
  const bool listed = !messages.empty() && messages.back().source != nullptr;
  const bool named = !spec_.answer_column().empty();
  const Json& cell = Cell(row, answer_);
  if (listed && !HoldsMessages(cell)) {
    const bool replied = std::ranges::count(messages, "assistant", &Message::role) > 0;
    const bool ended = messages.back().role == "assistant";
    if (ended && named) {
      return BadInput("the messages end with the assistant's, so ", key_,
                      ".answer_column has no place; remove it");
    }
    if (ended || (replied && !named && (only_messages_ || answer_.empty()))) return {};
    if (answer_.empty()) return BadInput("no message is the assistant's, so nothing is trained");
  }
  if (answer_.empty()) return BadInput("the column ", Quoted(prompt_), " must hold messages");
  if (cell.is_null()) return MissingColumn(row, answer_, named ? key_ + ".answer_column" : "");

  // The replies within a prompt are context. Those in Alpaca's history are trained.
  for (Message& message : messages) message.weighted = !listed;
  if (!HoldsMessages(cell)) {
    conversation.Add("assistant", conversation.Text(cell));
    return absl::OkStatus();
  }
  const auto prompt_size = std::ssize(messages);
  HONE_RETURN_IF_ERROR(conversation.AddMessages(cell));
  // An answer may repeat its prompt, as a preference data set's does.
  const auto answer = messages.begin() + prompt_size;
  if (!std::ranges::search(answer, messages.end(), messages.begin(), answer, SameText).empty()) {
    messages.erase(messages.begin(), answer);
  }
  return absl::OkStatus();
}

absl::StatusOr<ExampleRow> ExampleLayout::Read(const Json& row) const {
  ExampleRow example;
  Conversation& conversation = example.conversation;
  if (!text_.empty()) {
    const Json& cell = Cell(row, text_);
    if (cell.is_null()) return MissingColumn(row, text_);
    if (cell.is_structured()) return BadInput("the column ", Quoted(text_), " must hold text");
    conversation.Add("assistant", conversation.Text(cell));
    example.plain = true;
    return example;
  }
  HONE_RETURN_IF_ERROR(AddPrompt(row, conversation));
  HONE_RETURN_IF_ERROR(AddAnswer(row, conversation));
  for (const std::string_view column : List("system", "system_prompt")) {
    if (!template_.Uses(column)) conversation.AddSystemPrompt(Optional(row, column, conversation));
  }
  conversation.AddSystemPrompt(spec_.system_prompt());
  HONE_RETURN_IF_ERROR(conversation.ReadSettings(row));

  const std::vector<Message>& messages = conversation.messages;
  const bool two_texts = messages.size() == 2 && messages[0].source == nullptr &&
                         messages[1].source == nullptr && conversation.tools.empty();
  const bool completion = template_.empty() && absl::EqualsIgnoreCase(answer_, "completion");
  example.plain = two_texts && (completion || !chat_);
  if (!example.plain && !chat_) {
    return BadInput("a conversation, or a system prompt, needs a chat template, and the model has ",
                    "none; set tokenizer.chat_template");
  }
  return example;
}

}  // namespace hone
