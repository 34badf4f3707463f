#include "common/text/reply_reader.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "common/text/cells.h"

namespace hone {
namespace {

constexpr size_t kNone = std::string_view::npos;
// Each one may cost a pass over the rest of the text.
constexpr int kMostMalformedCalls = 64;

size_t TrimmedSize(std::string_view text) {
  return absl::StripTrailingAsciiWhitespace(text).size();
}

}  // namespace

size_t PartialTagSize(std::string_view text, std::string_view tag) {
  size_t size = std::min(text.size(), tag.size() - 1);
  while (size > 0 && !text.ends_with(tag.substr(0, size))) --size;
  return size;
}

ReplyReader::ReplyReader(Thinking thinking, const CallSyntax* syntax, const Json& tools)
    : think_open_(thinking == Thinking::kOpen),
      syntax_(syntax),
      tools_(&tools),
      stage_(thinking == Thinking::kNever ? Stage::kContent : Stage::kStart) {}

void ReplyReader::Read(std::string_view text, bool last, ReplyParts& parts) {
  held_ += text;
  if (stage_ == Stage::kStart) ReadStart(last);
  if (stage_ == Stage::kReasoning) ReadReasoning(last, parts.reasoning);
  if (stage_ == Stage::kContent) ReadContent(last, parts.content);
  if (stage_ == Stage::kCalls && last) ReadCalls(parts);
}

// DeepSeek and GLM open a reply with a lone `</think>` to say that it has no reasoning.
void ReplyReader::ReadStart(bool last) {
  const std::string_view start = absl::StripLeadingAsciiWhitespace(held_);
  const bool opens = start.starts_with(kThinkOpening);
  const bool closes = start.starts_with(kThinkClosing);
  const bool unsure = kThinkOpening.starts_with(start) || kThinkClosing.starts_with(start);
  if (unsure && !opens && !closes && !last) return;
  if (opens) held_.erase(0, held_.size() - start.size() + kThinkOpening.size());
  after_tag_ = think_open_ || opens || closes;
  stage_ = after_tag_ ? Stage::kReasoning : Stage::kContent;
}

void ReplyReader::ReadReasoning(bool last, std::string& reasoning) {
  DropLeadingNewlines();
  const size_t closing = held_.find(kThinkClosing);
  size_t end = std::min(closing, held_.size());
  if (closing == kNone && !last) end -= PartialTagSize(held_, kThinkClosing);
  const size_t size = TrimmedSize(std::string_view(held_).substr(0, end));
  Release(size, reasoning);
  if (closing == kNone) return;
  held_.erase(0, closing - size + kThinkClosing.size());
  after_tag_ = true;
  stage_ = Stage::kContent;
}

void ReplyReader::ReadContent(bool last, std::string& content) {
  DropLeadingNewlines();
  if (syntax_ == nullptr) return Release(held_.size(), content);
  const std::string_view text = held_;
  size_t opening = text.find(syntax_->opening);
  if (syntax_->bare && (has_content_ || !IsBlank(text.substr(0, opening)))) opening = kNone;
  if (opening != kNone) stage_ = Stage::kCalls;
  // The space before a call is part of the call.
  const size_t end = std::min(opening, text.size() - PartialTagSize(text, syntax_->opening));
  const size_t size = last && opening == kNone ? text.size() : TrimmedSize(text.substr(0, end));
  has_content_ |= size > 0;
  Release(size, content);
}

void ReplyReader::ReadCalls(ReplyParts& parts) const {
  std::string_view text = held_;
  const int most_malformed = syntax_->bare ? 1 : kMostMalformedCalls;
  size_t from = 0;
  for (int malformed = 0; malformed < most_malformed;) {
    const size_t opening = text.find(syntax_->opening, from);
    if (opening == kNone) break;
    std::string_view rest = text.substr(opening);
    if (const std::optional<ToolCalls> calls = syntax_->take(rest, *tools_)) {
      parts.content += absl::StripTrailingAsciiWhitespace(text.substr(0, opening));
      parts.calls.insert(parts.calls.end(), calls->begin(), calls->end());
      text = IsBlank(rest) ? std::string_view() : rest;
      from = 0;
    } else {
      from = opening + 1;
      ++malformed;
    }
  }
  parts.content += text;
}

void ReplyReader::DropLeadingNewlines() {
  if (!after_tag_) return;
  held_.erase(0, held_.find_first_not_of('\n'));
  after_tag_ = held_.empty();
}

void ReplyReader::Release(size_t size, std::string& part) {
  part.append(held_, 0, size);
  held_.erase(0, size);
}

}  // namespace hone
