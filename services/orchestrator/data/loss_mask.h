// Turns a text, and the spans of it that are trained, into tokens and their loss mask.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/text/tokenizer.h"
#include "services/orchestrator/data/examples.h"

namespace hone {

// Gives the first `seq_len` tokens, and reads little more of the text than they take. `trained` is
// in order.
absl::StatusOr<Example> TokenizeChat(std::string_view text, std::span<const TextSpan> trained,
                                     const PromptOptions& options);

// The same for text with no chat template: `answer` follows `prompt`, and then comes one EOS.
absl::StatusOr<Example> TokenizePlain(std::string_view prompt, std::string_view answer,
                                      const PromptOptions& options);

// `text` less the stop tokens that it ends with, the first of which goes to `stop`.
std::string_view WithoutStopTokens(std::string_view text, const PromptOptions& options,
                                   std::optional<int32_t>* stop = nullptr);

}  // namespace hone
