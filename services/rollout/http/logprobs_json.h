// Log-probs in the two forms that OpenAI's API has for them.
#pragma once

#include <cstdint>

#include "common/base/json.h"
#include "services/rollout/http/choice.h"

namespace hone {

Json ChatLogProbs(const Tokenizer& tokenizer, const CompletionRequest& request,
                  const ChoiceNews& news);

// `offset` counts the characters of the choice's text so far.
Json PlainLogProbs(const Tokenizer& tokenizer, const CompletionRequest& request,
                   const ChoiceNews& news, int64_t& offset);

}  // namespace hone
