#include "services/orchestrator/data/example_layout.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/text/cells.h"
#include "services/orchestrator/data/row_images.h"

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
constexpr auto kOtherContentNames =
    List("context", "contexts", "passage", "document", "documents", "article", "background", "hint",
         "schema", "table", "code", "choices", "options", "inputs", "instructions", "system",
         "message", "reasoning", "rationale", "explanation", "thinking", "thought", "cot",
         "summary", "translation", "answers", "outputs", "responses", "reply", "labels");

// By its last word, so that `sql_context` does, and `prompt_id` and `num_choices` do not.
bool LooksLikeContent(std::string_view column) {
  const std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(column));
  const auto has_prefix = [&name](std::string_view prefix) { return name.starts_with(prefix); };
  if (std::ranges::any_of(List("n_", "num_", "is_", "has_"), has_prefix)) return false;
  const std::string_view word = std::string_view(name).substr(name.find_last_of("_ ") + 1);
  const auto among = [&](const auto& names) {
    return std::ranges::any_of(names,
                               [&](std::string_view one) { return one == word || one == name; });
  };
  return among(kPromptNames) || among(kAnswerNames) || among(kTextNames) ||
         among(kOtherContentNames);
}

// A column may copy one message, or hold the prompt and the answer joined, as Alpaca's `text` does.
bool IsCopy(std::string_view text, std::string_view prompt, const std::vector<Message>& messages) {
  if (text.empty()) return false;
  if (std::ranges::count(messages, text, &Message::content) > 0) return true;
  constexpr size_t kCompared = 200;  // bytes, which bounds the time of a search
  const std::string_view answer = messages.back().content.value_or("");
  return messages.size() > 1 && absl::StrContains(text, prompt.substr(0, kCompared)) &&
         absl::StrContains(text, answer.substr(0, kCompared));
}

bool EndsWithReply(const Json& cell) {
  Conversation conversation(RowUse::kExample, /*takes_images=*/true);
  return conversation.AddMessages(cell).ok() && conversation.messages.back().role == "assistant";
}

// The text of an optional column.
std::string_view Optional(const Json& row, std::string_view name, Conversation& conversation) {
  const Json& cell = Cell(row, name);
  const std::string_view text = cell.is_null() ? "" : conversation.Text(cell);
  return IsBlank(text) ? "" : text;
}

bool SameText(const Message& a, const Message& b) {
  return a.role == b.role && a.content == b.content;
}

// An answer may start by repeating its prompt, as a preference data set's does.
void DropRepeatedPrompt(std::vector<Message>& messages, ptrdiff_t prompt_size) {
  const auto is_system = [](const Message& message) { return message.role == "system"; };
  const auto answer = messages.begin() + prompt_size;
  const auto turns = std::find_if_not(messages.begin(), answer, is_system);
  const auto repeat = std::find_if_not(answer, messages.end(), is_system);
  const bool opens = std::mismatch(turns, answer, repeat, messages.end(), SameText).first == answer;
  // A prompt of one turn may also be a later question of a whole conversation.
  const bool within =
      !opens && answer - turns == 1 && repeat != messages.end() && repeat->role == "user" &&
      std::any_of(repeat, messages.end(), [&](const Message& m) { return SameText(m, *turns); });
  if (!opens && !within) return;
  messages.erase(repeat == answer ? turns : messages.begin(), answer);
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
  only_messages_ = !messages.empty() && !prompt_named && (!answer_named || prompt_.empty());
  // Some preference data sets also hold the better conversation whole.
  if (!answer_named && !Cell(row, "chosen").is_null() && !Cell(row, "rejected").is_null() &&
      !(only_messages_ && EndsWithReply(Cell(row, messages)))) {
    return BadInput("this is preference data, with 'chosen' and 'rejected', and algorithm sft ",
                    "learns from one reply; to train on the better ones, set ", key_,
                    ".answer_column: chosen");
  }
  if (only_messages_) {
    prompt_ = messages;
    return absl::OkStatus();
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
  for (const auto& [column, setting] : {std::pair(spec.answer_column(), ".answer_column"),
                                        std::pair(spec.text_column(), ".text_column")}) {
    if (column.empty() || !FirstColumn(first_row, List(std::string_view(column))).empty()) continue;
    return MissingColumn(first_row, column, key + setting);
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

std::string_view ExampleLayout::InputColumn(const Json& row) const {
  if (!template_.empty() || !spec_.prompt_column().empty() || prompt_ != "instruction") return "";
  for (const std::string_view name : List("input", "context")) {
    const Json& cell = Cell(row, name);
    if (cell.is_structured() || !IsAbsent(cell)) return name;
  }
  return "";
}

std::vector<std::string_view> ExampleLayout::UnusedColumns(const Json& row,
                                                           const ExampleRow& example) const {
  const std::vector<Message>& messages = example.conversation.messages;
  const std::string_view prompt = text_.empty() && template_.empty() ? prompt_ : std::string_view();
  const auto read = List(std::string_view(text_), prompt, text_.empty() ? InputColumn(row) : "",
                         example.reads_answer ? answer_ : std::string_view());
  std::string_view asked = StringIn(Cell(row, prompt));
  if (asked.empty() || only_messages_) asked = messages.front().content.value_or("");
  std::vector<std::string_view> unused;
  for (auto cell = row.begin(); cell != row.end(); ++cell) {
    const std::string_view name = absl::StripAsciiWhitespace(cell.key());
    const auto is_name = [name](std::string_view column) {
      return absl::EqualsIgnoreCase(name, column) ||
             absl::EqualsIgnoreCase(name, column.substr(0, column.find('.')));
    };
    if (std::ranges::any_of(read, is_name) || IsAbsent(*cell) || !LooksLikeContent(name)) continue;
    if (!template_.Uses(name) && !IsCopy(StringIn(*cell), asked, messages)) unused.push_back(name);
  }
  return unused;
}

std::string ExampleLayout::DescribeUnused(const std::set<std::string>& columns) const {
  const auto quote = [](std::string* text, const std::string& name) { *text += Quoted(name); };
  return absl::StrCat(key_, " is read as ", Describe(), ", which leaves out ",
                      absl::StrJoin(columns, ", ", quote), "; to train on other columns, put them ",
                      "in ", key_, ".prompt_template or name one in ", key_, ".answer_column");
}

absl::Status ExampleLayout::AddHistory(const Json& row, Conversation& conversation) const {
  const Json& cell = Cell(row, "history");
  if (cell.is_null() || template_.Uses("history")) return absl::OkStatus();
  if (HoldsMessages(cell)) return conversation.AddMessages(cell);
  const Json& history = *conversation.Parsed(cell).value_or(&cell);
  for (const Json& pair : history) {
    if (!pair.is_array() || pair.size() != 2 || pair[0].is_null() || pair[1].is_null()) {
      return BadInput(R"(the column 'history' must hold pairs, as in [["Hi", "Hello"]], )",
                      "in JSON; if it does not hold earlier turns, rename or remove the column");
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
    if (only_messages_ || cell.is_array() || HoldsMessages(cell)) {
      return conversation.AddMessages(cell);
    }
    text = conversation.Text(cell);
    if (const std::string_view input = InputColumn(row); !input.empty()) {
      text = conversation.Text(
          conversation.Keep(absl::StrCat(text, "\n", conversation.Text(Cell(row, input)))));
    }
  } else {
    HONE_ASSIGN_OR_RETURN(std::string filled, template_.Fill(row));
    text = StringIn(conversation.Keep(std::move(filled)));
  }
  HONE_RETURN_IF_ERROR(AddHistory(row, conversation));
  conversation.Add("user", text);
  return absl::OkStatus();
}

absl::Status ExampleLayout::AddAnswer(const Json& row, ExampleRow& example) const {
  Conversation& conversation = example.conversation;
  std::vector<Message>& messages = conversation.messages;
  const bool listed = !messages.empty() && messages.back().source != nullptr;
  const bool named = !spec_.answer_column().empty();
  static const Json kNull;
  const Json& cell = answer_.empty() ? kNull : Cell(row, answer_);
  const bool replies = HoldsReplies(cell);
  if (listed && !replies) {
    const bool replied = std::ranges::count(messages, "assistant", &Message::role) > 0;
    const bool ended = messages.back().role == "assistant";
    if (ended && named) {
      return BadInput("the messages end with the assistant's, so ", key_,
                      ".answer_column has no place; remove it");
    }
    const bool whole = answer_.empty() || (only_messages_ && !named && IsAbsent(cell));
    if (ended || (replied && whole)) return absl::OkStatus();
    if (answer_.empty()) return BadInput("no message is the assistant's, so nothing is trained");
  }
  if (answer_.empty()) return BadInput("the column ", Quoted(prompt_), " must hold messages");

  example.reads_answer = true;
  // The replies within a prompt are context. Those in Alpaca's history are trained.
  for (Message& message : messages) message.weighted &= !listed;
  if (!replies) {
    // A CSV file cannot tell null from empty text.
    conversation.Add("assistant", cell.is_null() ? "" : conversation.Text(cell));
    return absl::OkStatus();
  }
  const auto prompt_size = std::ssize(messages);
  HONE_RETURN_IF_ERROR(conversation.AddMessages(cell));
  DropRepeatedPrompt(messages, prompt_size);
  return absl::OkStatus();
}

absl::Status ExampleLayout::CheckLabel(const Json& row, const ExampleRow& example) const {
  if (!spec_.answer_column().empty() || (example.reads_answer && answer_ == "label")) return {};
  const Json& label = Cell(row, "label");
  const bool bad =
      label.is_boolean() ? !label.get<bool>() : absl::EqualsIgnoreCase(StringIn(label), "false");
  if (!bad) return absl::OkStatus();
  return BadInput("'label' is false, which in preference data for KTO marks a bad reply, and ",
                  "algorithm sft would learn it; remove such rows, or rename the column if it ",
                  "means something else");
}

absl::StatusOr<ExampleRow> ExampleLayout::Read(const Json& row) const {
  ExampleRow example = {Conversation(RowUse::kExample, spec_.has_image_column())};
  Conversation& conversation = example.conversation;
  if (!text_.empty()) {
    const Json& cell = Cell(row, text_);
    if (cell.is_structured()) return BadInput("the column ", Quoted(text_), " must hold text");
    conversation.Add("assistant", cell.is_null() ? "" : conversation.Text(cell));
    example.plain = true;
    HONE_RETURN_IF_ERROR(PlaceImages(row, spec_, conversation));
    return example;
  }
  HONE_RETURN_IF_ERROR(AddPrompt(row, conversation));
  HONE_RETURN_IF_ERROR(AddAnswer(row, example));
  HONE_RETURN_IF_ERROR(CheckLabel(row, example));
  HONE_RETURN_IF_ERROR(PlaceImages(row, spec_, conversation));
  for (const std::string_view column : List("system", "system_prompt")) {
    if (!template_.Uses(column)) conversation.AddSystemPrompt(Optional(row, column, conversation));
  }
  conversation.AddSystemPrompt(spec_.system_prompt());
  HONE_RETURN_IF_ERROR(conversation.ReadSettings(row));

  const std::vector<Message>& messages = conversation.messages;
  const bool two_texts = messages.size() == 2 && messages[0].source == nullptr &&
                         messages[1].source == nullptr && conversation.tools.empty();
  const bool completion = template_.empty() && absl::EqualsIgnoreCase(prompt_, "prompt") &&
                          absl::EqualsIgnoreCase(answer_, "completion");
  example.plain = two_texts && messages[0].parts == nullptr && (completion || !chat_);
  if (!example.plain && !chat_) {
    return BadInput("a conversation, or a system prompt, needs a chat template, and the model has ",
                    "none; set tokenizer.chat_template");
  }
  return example;
}

}  // namespace hone
