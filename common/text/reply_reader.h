// Splits a reply's text, as it comes, into reasoning, content and tool calls.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/json.h"
#include "common/text/call_syntax.h"

namespace hone {

inline constexpr std::string_view kThinkOpening = "<think>";
inline constexpr std::string_view kThinkClosing = "</think>";

struct ReplyParts {
  std::string reasoning;
  std::string content;
  ToolCalls calls;
};

// How many bytes at the end of `text` could be the start of `tag`.
size_t PartialTagSize(std::string_view text, std::string_view tag);

// The parts add up to the same, however the text is cut. What could be a tag's start is held back.
// So is everything from the first call on, since only its end shows whether it is well formed.
class ReplyReader {
 public:
  enum class Thinking : uint8_t { kNever, kMayOpen, kOpen };

  // `syntax` may be null. `tools` must outlive this.
  ReplyReader(Thinking thinking, const CallSyntax* syntax, const Json& tools);

  // Appends to `parts`. `text` is whole characters, and `last` says that no more will come.
  void Read(std::string_view text, bool last, ReplyParts& parts);

 private:
  enum class Stage : uint8_t { kStart, kReasoning, kContent, kCalls };

  void ReadStart(bool last);
  void ReadReasoning(bool last, std::string& reasoning);
  void ReadContent(bool last, std::string& content);
  void ReadCalls(ReplyParts& parts) const;
  void DropLeadingNewlines();
  void Release(size_t size, std::string& part);

  bool think_open_;
  const CallSyntax* syntax_;
  const Json* tools_;
  Stage stage_;
  std::string held_;
  bool after_tag_ = false;  // line breaks that come next belong to the tag
  bool has_content_ = false;
};

}  // namespace hone
