// What a chat template writes around each turn, learned by rendering small made-up conversations.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "common/text/tokenizer.h"

namespace hone {

// The kinds of message. The assistant's are kReply, and kCall if it calls tools.
enum Turn : uint8_t { kSystem, kUser, kReply, kCall, kTool };
inline constexpr std::array kTurns = {kSystem, kUser, kReply, kCall, kTool};
inline bool IsAssistant(Turn turn) { return turn == kReply || turn == kCall; }

template <typename Value>
using ByTurn = std::array<Value, kTurns.size()>;

// Templates disagree on the form in which they take a tool call.
struct CallStyle {
  bool shown = false;              // some leave calls out in any form
  bool arguments_as_text = false;  // and not as an object
  bool null_content = false;       // for a message with no text, and not ""
};

CallStyle LearnCallStyle(const Tokenizer& tokenizer);

// The examples are Qwen3.5's.
struct TurnMarks {
  // Whether the template renders that kind of message at all.
  ByTurn<bool> shown = {};
  // All the text from the content of one kind to that of the next.
  ByTurn<ByTurn<std::string>> between;
  // From the content of each kind to the assistant's words: `<|im_end|>\n<|im_start|>assistant\n`.
  ByTurn<std::string> lead;
  // The lead of a reply that opens a conversation.
  std::string first_lead;
  // What the generation prompt adds to the lead, and the model so never writes: `<think>\n`.
  ByTurn<std::string> prefill;
  // What ends the assistant's turn: `<|im_end|>`. Empty if only the next turn's opening does.
  ByTurn<std::string> closer;
  // How the next kind starts after the assistant's turn: `<|im_start|>`.
  ByTurn<ByTurn<std::string>> opening;
  // The text of each token that ends sampling.
  std::vector<std::string> stops;
  // The last reply of a conversation is followed by something that tells the model to stop.
  bool closes_last_reply = false;
};

// `variables` are the template's, but for `messages` and `tools`.
absl::StatusOr<TurnMarks> LearnTurnMarks(const Tokenizer& tokenizer, const Json& variables,
                                         CallStyle style, std::span<const int32_t> stop_token_ids);

}  // namespace hone
