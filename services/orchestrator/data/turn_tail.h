// What a chat template writes after a reply, found by rendering a short stand-in conversation. How
// the template rewrites the reply itself, or anything before it, then does not matter.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "services/orchestrator/data/chat_format.h"

namespace hone {

struct TurnTail {
  // It starts with the last of the stand-in reply's words, so that what follows is tokenized as in
  // the middle of a text.
  std::string text;
  size_t words_end = 0;
  size_t first_content = 0;        // where the template's own text after those ends
  std::vector<TextSpan> contents;  // of the new messages
  bool after_call = false;         // the words are a tool call's last argument
};

// Of `history` it reads the system prompt and the last
// message's calls, and with `count_turns` the shape of the rest too. Nothing if the template does
// not put the new messages after the reply.
absl::StatusOr<std::optional<TurnTail>> RenderTail(const ChatFormat& chats, const Json& history,
                                                   const Json& new_messages, const Json& tools,
                                                   const Json& variables, bool count_turns);

// Whether what follows a reply depends on the turns before it, as when they are numbered.
bool TailsCountTurns(const ChatFormat& chats);

// It points into its arguments.
absl::StatusOr<Conversation> ReadPlainPrompt(const Json& messages, const Json& tools,
                                             const Json& variables, bool takes_images = false);

}  // namespace hone
