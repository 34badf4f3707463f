#include "services/orchestrator/data/examples.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <set>

#include "common/base/status.h"
#include "common/text/cells.h"
#include "services/orchestrator/data/chat_format.h"
#include "services/orchestrator/data/epoch_order.h"
#include "services/orchestrator/data/example_layout.h"
#include "services/orchestrator/data/image_reader.h"
#include "services/orchestrator/data/loss_mask.h"
#include "services/orchestrator/data/row_images.h"
#include "services/orchestrator/data/table.h"
#include "services/orchestrator/data/template_losses.h"

namespace hone {
namespace {

constexpr size_t kUnusedColumnsNamed = 8;

bool IsEmptyReply(const Message& message) {
  return message.role == "assistant" && IsBlank(message.content.value_or("")) &&
         message.calls == nullptr && message.reasoning_key().empty();
}

// The answer column is empty, whatever replies come before it.
bool LacksAnswer(const Conversation& conversation) {
  const Message& last = conversation.messages.back();
  return last.source == nullptr && IsEmptyReply(last);
}

absl::Status Dropped(std::string_view why) {
  return absl::OutOfRangeError(absl::StrCat("nothing is trained: ", why));
}

// An image that does not fit is left out whole.
absl::Status AddImages(ImageRefs images, const PromptOptions& options, Example& example) {
  std::vector<int32_t>& ids = example.token_ids;
  HONE_RETURN_IF_ERROR(ExpandImages(options.images->image_token(), example.truncated, ids,
                                    &example.loss_mask, images));
  int64_t size = std::min(std::ssize(ids), options.seq_len);
  for (; !LieWithin(images, size); images.RemoveLast()) {
    size = std::min<int64_t>(size, images.rbegin()->first_token());
  }
  example.truncated |= size < std::ssize(ids);
  ids.resize(size);
  example.loss_mask.resize(size);
  example.images = std::move(images);
  return absl::OkStatus();
}

}  // namespace

struct Examples::Parts {
  Parts(v1::DataSpec data, const PromptOptions& prompt_options)
      : spec(std::move(data)), options(prompt_options), chat(prompt_options) {}

  absl::Status Check(const Json& row, bool first) {
    HONE_ASSIGN_OR_RETURN(const ExampleRow example, layout->Read(row));
    if (options.images)
      HONE_RETURN_IF_ERROR(options.images->Check(example.conversation, spec, first));
    for (const std::string_view column : layout->UnusedColumns(row, example)) {
      const std::lock_guard lock(mutex);
      unused_columns.emplace(column);
      if (unused_columns.size() > kUnusedColumnsNamed) unused_columns.erase(--unused_columns.end());
    }
    if (example.plain || LacksAnswer(example.conversation)) return absl::OkStatus();
    return chat.CheckShape(example.conversation, [&]() -> absl::Status {
      HONE_ASSIGN_OR_RETURN(const RenderedChat rendered, chat.RenderExample(example.conversation));
      const auto found = TemplateLosses(chat, example.conversation, rendered);
      const std::lock_guard lock(mutex);
      losses.insert(found.begin(), found.end());
      return absl::OkStatus();
    });
  }

  absl::StatusOr<Example> Tokenize(ExampleRow row) const {
    std::vector<Message>& messages = row.conversation.messages;
    if (std::ranges::none_of(messages, &Message::trained)) return Dropped("no reply has weight 1");
    for (Message& message : messages) message.weighted &= !IsEmptyReply(message);
    if (LacksAnswer(row.conversation) || std::ranges::none_of(messages, &Message::trained)) {
      return Dropped("the text to learn is empty");
    }
    if (row.plain) {
      const std::string_view prompt = messages.size() > 1 ? messages[0].content.value_or("") : "";
      return TokenizePlain(prompt, messages.back().content.value_or(""), options);
    }
    for (Message& message : messages) {
      if (message.role != "assistant" || !message.content) continue;
      message.content = WithoutStopTokens(*message.content, options);  // the template adds one
    }
    HONE_ASSIGN_OR_RETURN(const RenderedChat rendered, chat.RenderExample(row.conversation));
    std::vector<TextSpan> trained;
    for (size_t i = 0; i < messages.size(); ++i) {
      const TextSpan reply = rendered.replies[i];
      if (messages[i].trained() && reply.begin < reply.end) trained.push_back(reply);
    }
    return TokenizeChat(rendered.text, trained, options);
  }

  absl::StatusOr<Example> Make(const Json& row) const {
    HONE_ASSIGN_OR_RETURN(ExampleRow read, layout->Read(row));
    HONE_ASSIGN_OR_RETURN(ImageRefs images, options.images
                                                ? options.images->Read(read.conversation, spec)
                                                : ImageRefs());
    HONE_ASSIGN_OR_RETURN(Example example, Tokenize(std::move(read)));
    if (options.images) HONE_RETURN_IF_ERROR(AddImages(std::move(images), options, example));
    if (std::ranges::count(example.loss_mask, 1) == 0) {
      if (!example.truncated) return Dropped("the text to learn has no tokens");
      return Dropped(absl::StrCat("the prompt fills model.seq_len ", options.seq_len));
    }
    if (const int32_t id = std::ranges::max(example.token_ids); id >= options.vocab) {
      return BadInput("the tokenizer gives id ", id, ", but the model's vocab_size is ",
                      options.vocab, "; check tokenizer.name");
    }
    return example;
  }

  v1::DataSpec spec;
  PromptOptions options;
  ChatFormat chat;
  std::optional<ExampleLayout> layout;
  std::shared_ptr<const Table> table;
  std::mutex mutex;  // for these two, while the rows are checked
  std::set<std::string> unused_columns;
  std::set<std::string_view> losses;
  std::string unread_images;
};

Examples::Examples(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Examples::~Examples() = default;

absl::StatusOr<std::shared_ptr<const Examples>> Examples::Open(const v1::DataSpec& spec,
                                                               const std::string& key,
                                                               PromptOptions options) {
  auto parts = std::make_unique<Parts>(ForImages(spec, options.images != nullptr), options);
  const bool chat = parts->options.tokenizer->has_chat_template();
  const auto check = [&](int64_t number, const Json& row) -> absl::Status {
    if (number == 0) {
      HONE_ASSIGN_OR_RETURN(parts->layout, ExampleLayout::Find(parts->spec, key, row, chat));
      if (options.could_see) parts->unread_images = WarnOfUnreadImages(row, key);
    }
    return parts->Check(row, number == 0);
  };
  HONE_ASSIGN_OR_RETURN(parts->table, Table::Open(parts->spec, key, check));
  return std::shared_ptr<const Examples>(new Examples(std::move(parts)));
}

int64_t Examples::size() const { return parts_->table->size(); }

std::string Examples::Where(int64_t row) const { return parts_->table->Where(row); }

int64_t Examples::RowAt(int64_t cursor) const {
  if (!parts_->spec.shuffle()) return cursor % size();
  return ShuffledRow(cursor, size(), parts_->spec.seed());
}

const std::string& Examples::fingerprint() const { return parts_->table->fingerprint(); }

std::string Examples::layout() const { return parts_->layout->Describe(); }

std::vector<std::string> Examples::warnings() const {
  std::vector<std::string> warnings;
  if (!parts_->unread_images.empty()) warnings.push_back(parts_->unread_images);
  if (!parts_->unused_columns.empty()) {
    warnings.push_back(parts_->layout->DescribeUnused(parts_->unused_columns));
  }
  for (const std::string_view loss : parts_->losses) {
    warnings.push_back(absl::StrCat("the chat template ", loss));
  }
  return warnings;
}

absl::StatusOr<Example> Examples::Get(int64_t row) const {
  HONE_ASSIGN_OR_RETURN(const Json json, parts_->table->Get(row));
  absl::StatusOr<Example> example = parts_->Make(json);
  if (!example.ok()) return WithContext(example.status(), Where(row));
  return example;
}

}  // namespace hone
