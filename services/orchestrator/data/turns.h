// The tokens of a conversation with several turns. What the model sampled is never encoded again.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/call_once.h"
#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "services/orchestrator/data/chat_format.h"

namespace hone {

struct RenderedPrompt {
  std::string text;
  std::vector<int32_t> token_ids;
  ImageRefs images;
};

// What goes between one sampled reply and the next.
struct Bridge {
  std::vector<int32_t> token_ids;
  std::vector<bool> is_content;  // for each token: of a new message's text, and not the template's
};

// Messages and tools are lists in OpenAI's form, and `variables` are the template's. `tools` and
// `variables` may be null. Threads may share one.
class Turns {
 public:
  explicit Turns(PromptOptions options) : options_(options), chats_(std::move(options)) {}

  // It ends by opening the assistant's turn. If that leaves no room for a token in `seq_len`, the
  // error IsPromptTooLong. `images` are the task's, for which the messages must have places.
  absl::StatusOr<RenderedPrompt> Open(const Json& messages, const Json& tools,
                                      const Json& variables, const ImageRefs& images = {}) const;

  // What follows the sampled ids of the reply that ends `history`: the rest of its end of turn, the
  // new messages, and the opening of the next reply. Nothing if the template cannot append those
  // messages, and an error if it refuses them or leaves one out.
  absl::StatusOr<std::optional<Bridge>> Continue(const Json& history, const Json& new_messages,
                                                 const Json& tools, const Json& variables,
                                                 int32_t last_sampled_id, bool truncated) const;

 private:
  bool CountsTurns() const;

  PromptOptions options_;
  ChatFormat chats_;
  mutable absl::once_flag counting_learned_;
  mutable bool counts_turns_ = false;
};

}  // namespace hone
