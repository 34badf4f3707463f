#include "services/orchestrator/data/dataset.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <optional>

#include "common/base/status.h"
#include "services/orchestrator/data/epoch_order.h"
#include "services/orchestrator/data/json_lines.h"
#include "services/orchestrator/data/row_format.h"

namespace hone {
namespace {

struct RowPlace {
  int64_t line;
  int64_t offset;
  uint32_t bytes;
  uint32_t hash;  // shows an edit made during the run
};

uint32_t Hash(std::string_view text) {
  return static_cast<uint32_t>(std::hash<std::string_view>()(text));
}

absl::StatusOr<Task> MakeTask(const Json& row, const RowFormat& format,
                              const PromptOptions& options) {
  const Tokenizer& tokenizer = *options.tokenizer;
  const bool chat = tokenizer.has_chat_template();
  Task task;
  HONE_ASSIGN_OR_RETURN(task.reference, format.ReadReference(row));
  HONE_ASSIGN_OR_RETURN(const Json prompt, format.ReadPrompt(row, task.reference.columns, chat));
  HONE_ASSIGN_OR_RETURN(task.prompt, chat ? tokenizer.RenderChat(DumpJson(prompt), options.thinking)
                                          : prompt.get<std::string>());
  HONE_ASSIGN_OR_RETURN(task.token_ids,
                        tokenizer.Encode(task.prompt, /*add_special_tokens=*/!chat));
  if (task.token_ids.empty()) return BadInput("the prompt has no tokens");
  if (std::ssize(task.token_ids) >= options.seq_len) {
    return absl::OutOfRangeError(
        absl::StrCat("the prompt is too long: its ", task.token_ids.size(),
                     " tokens leave no room for a completion in model.seq_len ", options.seq_len));
  }
  if (const int32_t id = std::ranges::max(task.token_ids); id >= options.vocab) {
    return BadInput("the tokenizer gives id ", id, ", but the model's vocab_size is ",
                    options.vocab, "; check tokenizer.name");
  }
  return task;
}

// Tokenizing is left for later. Messages are rendered now, since a template may refuse their roles.
absl::Status CheckRow(const Json& row, const RowFormat& format, const PromptOptions& options,
                      const Rewards& rewards, bool first) {
  const bool chat = options.tokenizer->has_chat_template();
  HONE_ASSIGN_OR_RETURN(const Reference reference, format.ReadReference(row));
  HONE_ASSIGN_OR_RETURN(const Json prompt, format.ReadPrompt(row, reference.columns, chat));
  if (first) HONE_RETURN_IF_ERROR(format.CheckTemplate(reference.columns));
  if (chat && (prompt.size() > 1 || prompt.front()["role"] != "user")) {
    HONE_RETURN_IF_ERROR(
        options.tokenizer->RenderChat(DumpJson(prompt), options.thinking).status());
  }
  return rewards.Check(reference);
}

}  // namespace

struct Dataset::Parts {
  ~Parts() {
    if (file >= 0) close(file);
  }

  v1::DataSpec spec;
  PromptOptions options;
  int file = -1;  // held open, so that the run goes on if the file is replaced or removed
  std::optional<RowFormat> format;
  std::vector<RowPlace> rows;
};

Dataset::Dataset(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Dataset::~Dataset() = default;

absl::StatusOr<std::shared_ptr<const Dataset>> Dataset::Open(const v1::DataSpec& spec,
                                                             const std::string& key,
                                                             PromptOptions options,
                                                             const Rewards& rewards) {
  if (std::error_code error; !std::filesystem::is_regular_file(spec.path(), error)) {
    return BadInput(key, ".path: ", spec.path(), ": ",
                    error ? error.message() : "not a file; name a JSON Lines file");
  }
  auto parts = std::make_unique<Parts>();
  parts->spec = spec;
  parts->options = std::move(options);
  parts->file = open(spec.path().c_str(), O_RDONLY | O_CLOEXEC);
  const auto add = [&](const JsonLine& line) {
    if (!parts->format) parts->format.emplace(spec, key, line.row);
    parts->rows.push_back(
        {line.number, line.offset, static_cast<uint32_t>(line.text.size()), Hash(line.text)});
    return CheckRow(line.row, *parts->format, parts->options, rewards, parts->rows.size() == 1);
  };
  HONE_RETURN_IF_ERROR(
      ReadJsonLines(spec.path(), spec.has_max_samples() ? spec.max_samples() : kAllRows, add));
  return std::shared_ptr<const Dataset>(new Dataset(std::move(parts)));
}

int64_t Dataset::size() const { return std::ssize(parts_->rows); }

int64_t Dataset::RowAt(int64_t cursor) const {
  if (!parts_->spec.shuffle()) return cursor % size();
  return ShuffledRow(cursor, size(), parts_->spec.seed());
}

bool Dataset::shows_answer() const { return parts_->format->ShowsAnswer(); }

std::string Dataset::Where(int64_t row) const {
  return absl::StrCat(parts_->spec.path(), ":", parts_->rows.at(row).line);
}

absl::StatusOr<Task> Dataset::Get(int64_t row) const {
  const RowPlace& place = parts_->rows.at(row);
  const std::string where = Where(row);
  std::string text(place.bytes, '\0');
  if (pread(parts_->file, text.data(), text.size(), place.offset) != std::ssize(text) ||
      Hash(text) != place.hash) {
    return absl::DataLossError(absl::StrCat(where, ": the file changed during the run"));
  }
  HONE_ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  absl::StatusOr<Task> task = MakeTask(json, *parts_->format, parts_->options);
  if (!task.ok()) return WithContext(task.status(), where);
  task->row = row;
  return task;
}

}  // namespace hone
