// Puts conversations through the model's chat template.
#pragma once

#include <cstdint>
#include <memory>
#include <shared_mutex>
#include <string>

#include "absl/base/call_once.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/text/conversation.h"
#include "common/text/replies.h"
#include "services/orchestrator/data/dataset.h"

namespace hone {

// A prompt as plain values, which Turns takes.
struct PlainPrompt {
  Json messages;
  Json tools;      // null if there are none
  Json variables;  // the row's own, for the chat template; null if it has none
};

// Threads may share one.
class ChatFormat {
 public:
  explicit ChatFormat(PromptOptions options) : options_(std::move(options)) {}

  // It ends by opening the assistant's turn.
  absl::StatusOr<std::string> RenderPrompt(const Conversation& conversation) const;

  PlainPrompt Plain(const Conversation& conversation) const;

  absl::StatusOr<RenderedChat> RenderExample(const Conversation& conversation) const;

  // Whether the template gives the same text after `edit` has changed its variables. `edit` returns
  // false if it found nothing to change.
  bool Ignores(const Conversation& conversation, absl::FunctionRef<bool(Json&)> edit) const;

  // Whether a template refuses a row depends on its shape: which roles follow which, and so on.
  // This calls `render` unless it has passed for a conversation of the same shape.
  absl::Status CheckShape(const Conversation& conversation,
                          absl::FunctionRef<absl::Status()> render) const;

  CallStyle call_style() const;
  // For the conversation's variables.
  absl::StatusOr<std::shared_ptr<const TurnMarks>> Marks(const Conversation& conversation) const;

 private:
  Json Settings(const Conversation& conversation) const;
  Json Variables(const Conversation& conversation, RowUse use) const;

  PromptOptions options_;
  mutable absl::once_flag call_style_learned_;
  mutable CallStyle call_style_;
  mutable std::shared_mutex mutex_;  // for the two below
  mutable absl::flat_hash_set<uint64_t> passed_shapes_;
  // By the template's settings, as JSON.
  mutable absl::flat_hash_map<std::string, std::shared_ptr<const TurnMarks>> marks_;
};

}  // namespace hone
