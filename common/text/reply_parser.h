// Reads what a model sampled as an assistant's message, in the format of its own chat template.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "common/base/json.h"
#include "common/text/tokenizer.h"

namespace hone {

struct CallSyntax;
class ReplyReader;

// Immutable and cheap to copy. The tokenizer must outlive it.
class ReplyParser {
 public:
  // Learns the format by rendering a made-up call.
  static ReplyParser For(const Tokenizer& tokenizer);

  // False if the template writes calls in no format that is known here.
  bool parses_tool_calls() const { return syntax_ != nullptr; }

  // Gives {"role": "assistant", "content": text, which may be empty}, with `reasoning_content` if
  // the reply has any, and `tool_calls` if it makes any. A call is {"type": "function", "function":
  // {"name": ..., "arguments": {...}}}. It has no `id`, and may name a tool that does not exist. A
  // malformed one stays in `content`.
  //
  // `sampled_ids` leave out the stop token. The end of `prompt_text` tells whether a think block is
  // already open. `tools` is the list that the template was given; with none, no call is sought.
  Json Parse(std::span<const int32_t> sampled_ids, std::string_view prompt_text,
             const Json& tools) const;

  // The parts of Parse, for a reply that comes token by token. Special tokens give no text, unless
  // they are the format's own tags. `tools` must outlive the reader.
  bool GivesText(int32_t id, const Json& tools) const;
  ReplyReader Reader(std::string_view prompt_text, const Json& tools) const;

 private:
  explicit ReplyParser(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}

  const Tokenizer* tokenizer_;
  const CallSyntax* syntax_ = nullptr;
  bool thinks_ = false;
};

}  // namespace hone
