// Renders a conversation once, and finds in that text what the assistant wrote.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "common/text/tokenizer.h"
#include "common/text/turn_marks.h"

namespace hone {

struct RenderedChat {
  std::string text;
  // One for each message. The assistant's holds its reasoning, text, tool calls and end of turn.
  // The others are empty.
  std::vector<TextSpan> replies;
  bool closes_last_reply = false;  // as in TurnMarks
};

// `variables` are the template's, with `messages`. `marks` were learned with the same ones.
absl::StatusOr<RenderedChat> RenderReplies(const Tokenizer& tokenizer, const TurnMarks& marks,
                                           Json variables);

}  // namespace hone
