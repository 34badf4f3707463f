#include "services/orchestrator/data/loss_mask.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "common/base/status.h"
#include "common/text/cells.h"

namespace hone {
namespace {

// More than `count` tokens, unless the text has no more. A cut changes only the tokens near it, so
// those within kMargin of it are not relied on.
absl::StatusOr<std::vector<PlacedToken>> FirstTokens(const Tokenizer& tokenizer,
                                                     std::string_view text, size_t count,
                                                     bool add_special_tokens) {
  constexpr size_t kMargin = 1024;
  constexpr size_t kBytesPerToken = 6;
  for (size_t size = count * kBytesPerToken + 2 * kMargin;; size *= 2) {
    while (size < text.size() && (text[size] & 0xC0) == 0x80) ++size;  // a UTF-8 character's rest
    HONE_ASSIGN_OR_RETURN(std::vector<PlacedToken> tokens,
                          tokenizer.EncodeWithSpans(text.substr(0, size), add_special_tokens));
    if (size >= text.size()) return tokens;
    if (tokens.size() > count + 1 && tokens[count].span.end + kMargin < size) return tokens;
  }
}

// A token that starts before a span is trained with it, unless it is a header that only swallows
// the span's leading space.
bool Overlaps(std::string_view text, TextSpan token, TextSpan span) {
  if (token.begin >= span.begin) return token.begin < span.end;
  if (token.end <= span.begin) return false;
  return IsBlank(text.substr(token.begin, span.begin - token.begin)) ||
         !IsBlank(text.substr(span.begin, token.end - span.begin));
}

Example Mask(std::string_view text, std::span<const PlacedToken> tokens,
             std::span<const TextSpan> trained) {
  Example example;
  for (const PlacedToken& token : tokens) {
    while (!trained.empty() && trained.front().end <= token.span.begin) {
      trained = trained.subspan(1);
    }
    example.token_ids.push_back(token.id);
    example.loss_mask.push_back(!trained.empty() && Overlaps(text, token.span, trained.front()));
  }
  return example;
}

Example Cut(Example example, size_t seq_len) {
  example.truncated = example.token_ids.size() > seq_len;
  if (example.truncated) {
    example.token_ids.resize(seq_len);
    example.loss_mask.resize(seq_len);
  }
  if (!example.loss_mask.empty()) example.loss_mask.front() = 0;  // nothing predicts it
  return example;
}

}  // namespace

std::string_view WithoutStopTokens(std::string_view text, const PromptOptions& options,
                                   std::optional<int32_t>* stop) {
  for (size_t size = 0; size != text.size();) {
    size = text.size();
    for (const int32_t id : options.stop_token_ids) {
      const std::string token = options.tokenizer->Decode({&id, 1}, /*skip_special_tokens=*/false);
      const std::string_view trimmed = absl::StripTrailingAsciiWhitespace(text);
      if (token.empty() || !trimmed.ends_with(token)) continue;
      text = trimmed.substr(0, trimmed.size() - token.size());
      if (stop != nullptr) *stop = id;
    }
  }
  return text;
}

absl::StatusOr<Example> TokenizeChat(std::string_view text, std::span<const TextSpan> trained,
                                     const PromptOptions& options) {
  HONE_ASSIGN_OR_RETURN(const auto tokens, FirstTokens(*options.tokenizer, text, options.seq_len,
                                                       /*add_special_tokens=*/false));
  return Cut(Mask(text, tokens, trained), options.seq_len);
}

absl::StatusOr<Example> TokenizePlain(std::string_view prompt, std::string_view answer,
                                      const PromptOptions& options) {
  std::optional<int32_t> eos = options.tokenizer->eos_token_id();
  if (!eos && !options.stop_token_ids.empty()) eos = options.stop_token_ids.front();
  if (!eos) {
    return BadInput("the model declares no EOS token to end the text with; set eos_token in its ",
                    "tokenizer_config.json");
  }
  const std::string text = absl::StrCat(prompt, WithoutStopTokens(answer, options, &eos));
  HONE_ASSIGN_OR_RETURN(auto tokens, FirstTokens(*options.tokenizer, text, options.seq_len,
                                                 /*add_special_tokens=*/true));
  // The tokenizer may add an EOS of its own, or a BOS that the text has already.
  const auto added = [](const PlacedToken& token) { return token.span.end == 0; };
  while (!tokens.empty() && added(tokens.back())) tokens.pop_back();
  if (tokens.size() > 1 && added(tokens[0]) && tokens[0].id == tokens[1].id) {
    tokens.erase(tokens.begin());
  }
  Example example = Mask(text, tokens, {{{prompt.size(), text.size() + 1}}});
  example.token_ids.push_back(*eos);
  example.loss_mask.push_back(1);
  return Cut(std::move(example), options.seq_len);
}

}  // namespace hone
