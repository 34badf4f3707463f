// Turns a conversation into a chat template's variables, alike for training and for serving.
#pragma once

#include "common/base/json.h"
#include "common/text/conversation.h"
#include "common/text/tokenizer.h"
#include "common/text/turn_marks.h"

namespace hone {

// `messages`, `tools` and `add_generation_prompt`, laid over `settings`. `style` is the template's,
// from LearnCallStyle.
Json ChatVariables(const Tokenizer& tokenizer, CallStyle style, const Conversation& conversation,
                   RowUse use, Json settings);

}  // namespace hone
