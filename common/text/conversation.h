// One row's conversation, whatever layout held it. It points into the row, and copies little.
#pragma once

#include <array>
#include <forward_list>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/base/json.h"

namespace hone {

inline constexpr std::array kReasoningKeys = {"reasoning_content", "reasoning", "thinking"};

struct Message {
  std::string_view role;
  std::optional<std::string_view> content;  // may be absent beside calls
  const Json* calls = nullptr;              // in OpenAI's form, with `arguments` parsed
  const Json* source = nullptr;             // its other keys go to the chat template
  bool weighted = true;
  // With images: its parts in order. Each is text, or {"image": SOURCE} where that may be null.
  const Json* parts = nullptr;

  bool trained() const { return weighted && role == "assistant"; }
  // The key of `source` that holds reasoning. Empty if none does.
  std::string_view reasoning_key() const;
};

// An example is trained on, so what cannot be understood in it is refused. A prompt's odd roles and
// calls are left for the chat template to judge.
enum class RowUse : bool { kPrompt, kExample };

class Conversation {
 public:
  explicit Conversation(RowUse use, bool takes_images = false)
      : use_(use), takes_images_(takes_images) {}
  Conversation(const Conversation&) = delete;
  Conversation& operator=(const Conversation&) = delete;
  Conversation(Conversation&&) = default;
  Conversation& operator=(Conversation&&) = default;
  ~Conversation() = default;

  // Appends a list of messages in OpenAI's or ShareGPT's form, or JSON text that holds one.
  absl::Status AddMessages(const Json& cell);
  void Add(std::string_view role, std::string_view content) { messages.push_back({role, content}); }
  // Does nothing if `text` is empty, or a system message comes first already.
  void AddSystemPrompt(std::string_view text);
  // Reads `tools`, `functions`, `chat_template_kwargs` and `enable_thinking`.
  absl::Status ReadSettings(const Json& row);

  // These results live as long as the conversation does.
  const Json& Keep(Json value);
  // A string as it is, and any other value as JSON.
  std::string_view Text(const Json& value);
  // What JSON text holds, and any other value as it is. Blank text is null.
  absl::StatusOr<const Json*> Parsed(const Json& cell);

  std::vector<Message> messages;
  std::vector<const Json*> tools;
  Json variables;  // the row's own, for the chat template; null if it has none

 private:
  absl::StatusOr<Message> ReadMessage(const Json& item);
  absl::Status ReadContent(const Json& content, Message& message);
  absl::StatusOr<const Json*> ReadCalls(const Json& cell);
  absl::Status ReadTools(const Json& cell);
  absl::Status ReadVariables(const Json& row);

  RowUse use_;
  bool takes_images_;
  std::forward_list<Json> kept_;
};

// Whether a cell that may hold anything holds messages: a list, or text of one, that opens with a
// known role and has content. Python's notation counts, so that AddMessages can refuse it.
bool HoldsMessages(const Json& cell);

// The same, or else one message of the assistant's that is in no list.
bool HoldsReplies(const Json& cell);

}  // namespace hone
