#include "cli/inspect/reward_lines.h"

#include "common/base/status.h"
#include "common/hub/model_folder.h"

namespace hone {
namespace {

const std::string& TokenizerName(const v1::RunSpec& spec) {
  return spec.tokenizer().name().empty() ? spec.model().name() : spec.tokenizer().name();
}

Json PromptOf(const Conversation& conversation, bool chat) {
  if (!chat) return conversation.messages.back().content.value_or("");
  Json messages = Json::array();
  for (const Message& message : conversation.messages) {
    messages.push_back({{"role", message.role}, {"content", message.content.value_or("")}});
    if (message.calls != nullptr) messages.back()["tool_calls"] = *message.calls;
  }
  return messages;
}

// An episode's messages are its prompt, and then all from the first of its replies.
void SplitEpisode(const Json& messages, ScoreJob& job) {
  Completion& completion = job.completions[0];
  auto first_reply = messages.end();
  int64_t replies = 0;
  for (auto message = messages.end(); message != messages.begin() && replies < completion.turns;) {
    if (Member(*--message, "role") != "assistant") continue;
    first_reply = message;
    ++replies;
  }
  job.prompt = Json::array_t(messages.begin(), first_reply);
  completion.messages = Json::array_t(first_reply, messages.end());
}

}  // namespace

absl::StatusOr<ScoreJob> RewardLines::Read(const Json& line) {
  ScoreJob job{.row = line, .completions = {{}}, .total_steps = spec_.max_steps()};
  const bool rollout = Member(line, "row").is_number_integer() && line.contains("finish_reason");
  if (rollout) {
    HONE_RETURN_IF_ERROR(ReadRollout(line, job));
  } else {
    if (!line_format_) line_format_.emplace(data_spec_, "data", line);
    HONE_ASSIGN_OR_RETURN(job.reference, line_format_->ReadReference(line));
  }
  const auto* text = FindColumn(job.reference.columns, "completion");
  if (text == nullptr) {
    return BadInput("the column 'completion' is missing or null; ",
                    DescribeColumns(job.reference.columns));
  }
  if (Member(line, text->first).is_structured())
    return BadInput("the column 'completion' must hold text");
  job.completions[0].text = text->second;
  job.row.erase(text->first);
  job.row.erase("token_ids");
  if (needs_.prompt) AddConversation(line, rollout, job);
  HONE_RETURN_IF_ERROR(AddTokenIds(line, job.completions[0]));
  return job;
}

// A rollout has the answer under a fixed name, but no other column of its data row.
absl::Status RewardLines::ReadRollout(const Json& line, ScoreJob& job) {
  HONE_ASSIGN_OR_RETURN(job.reference, RowFormat({}, "data", line).ReadReference(line));
  job.row = {{"row", line["row"]}, {"answer", Member(line, "answer")}};
  job.prompt = Member(line, "prompt");
  absl::StatusOr<Json> row = DataRow(line["row"].get<size_t>());
  if (!row.ok()) return absl::OkStatus();
  absl::StatusOr<Reference> original = data_format_->ReadReference(*row);
  if (!original.ok() || original->answer != job.reference.answer)
    return absl::OkStatus();  // it has moved on
  original->columns.erase("completion");
  original->columns.merge(job.reference.columns);
  job.reference = *std::move(original);
  job.row = *std::move(row);
  return absl::OkStatus();
}

absl::StatusOr<Json> RewardLines::DataRow(size_t row) {
  if (data_spec_.path().empty()) return absl::NotFoundError("no data");
  if (!data_)
    data_ = Table::Open(data_spec_, "data", [](int64_t, const Json&) { return absl::OkStatus(); });
  HONE_ASSIGN_OR_RETURN(const std::shared_ptr<const Table> table, *data_);
  if (row >= table->size()) return absl::NotFoundError("no such row");
  if (!data_format_) {
    HONE_ASSIGN_OR_RETURN(const Json first, table->Get(0));
    data_format_.emplace(data_spec_, "data", first);
  }
  return table->Get(static_cast<int64_t>(row));
}

void RewardLines::AddConversation(const Json& line, bool rollout, ScoreJob& job) {
  Completion& completion = job.completions[0];
  if (rollout && Member(line, "messages").is_array()) {
    if (const Json& turns = Member(line, "turns"); turns.is_number_integer())
      completion.turns = turns;
    return SplitEpisode(line["messages"], job);
  }
  const bool chat = IsChat();
  if (chat)
    completion.messages = Json::array({{{"role", "assistant"}, {"content", completion.text}}});
  const std::optional<RowFormat>& format = rollout ? data_format_ : line_format_;
  if (format) {
    const absl::StatusOr<Conversation> prompt = format->ReadPrompt(job.row, chat);
    if (prompt.ok()) return void(job.prompt = PromptOf(*prompt, chat));
  }
  // A line that is written to try a reward often has no prompt.
  const Json text = job.prompt.is_string() ? job.prompt : Json("");
  job.prompt = chat ? Json::array({{{"role", "user"}, {"content", text}}}) : text;
}

absl::Status RewardLines::AddTokenIds(const Json& line, Completion& completion) {
  if (const Json& ids = Member(line, "token_ids");
      ids.is_array() && (needs_.token_ids || needs_.prompt)) {
    const Json& sampled = Member(line, "loss_mask");  // an episode's ids are not all the model's
    for (size_t i = 0; i < ids.size(); ++i) {
      if (!ids[i].is_number_integer())
        return BadInput("'token_ids' must be a list of whole numbers");
      if (!sampled.is_array() || i >= sampled.size() || sampled[i] != 0)
        completion.token_ids.push_back(ids[i]);
    }
    return absl::OkStatus();
  }
  if (!needs_.token_ids && !(tokenizer_ && tokenizer_->ok())) return absl::OkStatus();
  const auto& tokenizer = OpenTokenizer();
  HONE_RETURN_IF_ERROR(
      WithContext(tokenizer.status(), "a reward needs tokens, and the line has no 'token_ids'"));
  HONE_ASSIGN_OR_RETURN(completion.token_ids,
                        (*tokenizer)->Encode(completion.text, /*add_special_tokens=*/false));
  return absl::OkStatus();
}

const absl::StatusOr<std::shared_ptr<const Tokenizer>>& RewardLines::OpenTokenizer() {
  if (tokenizer_) return *tokenizer_;
  const std::string& name = TokenizerName(spec_);
  const absl::StatusOr<ModelFolder> folder = FetchModel(
      name, name == spec_.model().name() ? spec_.model().revision() : "", ModelFiles::kMetadata);
  return tokenizer_.emplace(folder.ok() ? Tokenizer::Load(folder->path) : folder.status());
}

// Nothing is downloaded just to find this out.
bool RewardLines::IsChat() {
  if (chat_) return *chat_;
  std::error_code error;
  const bool open = needs_.token_ids || std::filesystem::is_directory(TokenizerName(spec_), error);
  const bool lacks_template =
      open && OpenTokenizer().ok() && !(*OpenTokenizer())->has_chat_template();
  return chat_.emplace(!lacks_template || !spec_.tokenizer().chat_template().empty());
}

}  // namespace hone
