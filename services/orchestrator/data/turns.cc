#include "services/orchestrator/data/turns.h"

#include <algorithm>

#include "common/base/status.h"
#include "services/orchestrator/data/image_reader.h"
#include "services/orchestrator/data/row_images.h"
#include "services/orchestrator/data/turn_tail.h"

namespace hone {
namespace {

constexpr size_t kNone = std::string_view::npos;

absl::Status CheckVocab(const std::vector<int32_t>& ids, int64_t vocab) {
  const auto foreign = std::ranges::find_if(ids, [vocab](int32_t id) { return id >= vocab; });
  if (foreign == ids.end()) return absl::OkStatus();
  return BadInput("the tokenizer gives id ", *foreign, ", but the model's vocab_size is ", vocab,
                  "; check tokenizer.name");
}

// Where the end of a turn starts, past whatever closes the call: at a stop token, the template's
// closer or the next turn's opening, whichever comes first.
size_t EndOfCall(std::string_view text, const TurnMarks& marks, const Json& new_messages) {
  const bool result = !new_messages.empty() && Member(new_messages[0], "role") == "tool";
  std::vector<std::string_view> ends(marks.stops.begin(), marks.stops.end());
  ends.insert(ends.end(), {marks.closer[kCall], marks.opening[kCall][result ? kTool : kUser]});
  size_t first = kNone;
  for (const std::string_view end : ends) {
    if (!end.empty()) first = std::min(first, text.find(end));
  }
  return first;
}

absl::StatusOr<Bridge> EncodeFrom(const Tokenizer& tokenizer, const TurnTail& tail, size_t begin) {
  HONE_ASSIGN_OR_RETURN(const std::vector<PlacedToken> tokens,
                        tokenizer.EncodeWithSpans(tail.text, /*add_special_tokens=*/false));
  Bridge bridge;
  auto content = tail.contents.begin();
  for (const auto& [id, span] : tokens) {
    if (span.begin < begin) continue;
    while (content != tail.contents.end() && content->end <= span.begin) ++content;
    bridge.token_ids.push_back(id);
    bridge.is_content.push_back(content != tail.contents.end() && content->begin < span.end);
  }
  return bridge;
}

}  // namespace

absl::StatusOr<RenderedPrompt> Turns::Open(const Json& messages, const Json& tools,
                                           const Json& variables, const ImageRefs& images) const {
  HONE_ASSIGN_OR_RETURN(const Conversation conversation,
                        ReadPlainPrompt(messages, tools, variables, !images.empty()));
  if (!std::ranges::all_of(ImageSources(conversation), &Json::is_null)) {
    return BadInput("only a row's own images can be shown");
  }
  RenderedPrompt prompt = {.images = images};
  HONE_ASSIGN_OR_RETURN(prompt.text, chats_.RenderPrompt(conversation));
  HONE_ASSIGN_OR_RETURN(prompt.token_ids,
                        options_.tokenizer->Encode(prompt.text, /*add_special_tokens=*/false));
  if (prompt.token_ids.empty()) return BadInput("the prompt has no tokens");
  if (options_.images) {
    HONE_RETURN_IF_ERROR(ExpandImages(options_.images->image_token(), /*cut=*/false,
                                      prompt.token_ids, /*mask=*/nullptr, prompt.images));
  }
  if (std::ssize(prompt.token_ids) >= options_.seq_len) {
    return absl::OutOfRangeError(
        absl::StrCat("the prompt is too long: its ", prompt.token_ids.size(),
                     " tokens leave no room for a completion in model.seq_len ", options_.seq_len));
  }
  HONE_RETURN_IF_ERROR(CheckVocab(prompt.token_ids, options_.vocab));
  return prompt;
}

bool Turns::CountsTurns() const {
  absl::call_once(counting_learned_, [this] { counts_turns_ = TailsCountTurns(chats_); });
  return counts_turns_;
}

absl::StatusOr<std::optional<Bridge>> Turns::Continue(const Json& history, const Json& new_messages,
                                                      const Json& tools, const Json& variables,
                                                      int32_t last_sampled_id,
                                                      bool truncated) const {
  if (!history.is_array() || history.empty()) return BadInput("there is no reply to go on from");
  HONE_ASSIGN_OR_RETURN(const std::optional<TurnTail> tail,
                        RenderTail(chats_, history, new_messages, tools, variables, CountsTurns()));
  if (!tail) return std::nullopt;

  const std::string_view own = std::string_view(tail->text).substr(0, tail->first_content);
  const std::string stop =
      truncated ? ""
                : options_.tokenizer->Decode({&last_sampled_id, 1}, /*skip_special_tokens=*/false);
  size_t begin = stop.empty() ? kNone : own.find(stop, tail->words_end);
  if (begin != kNone) {
    begin += stop.size();
  } else if (!tail->after_call) {
    begin = tail->words_end;
  } else {
    const Json ask = Json::array({{{"role", "user"}, {"content", "?"}}});
    HONE_ASSIGN_OR_RETURN(const Conversation plain, ReadPlainPrompt(ask, {}, variables));
    const auto marks = chats_.Marks(plain);
    if (marks.ok()) begin = EndOfCall(own, **marks, new_messages);
    if (begin == kNone) return std::nullopt;
  }
  HONE_ASSIGN_OR_RETURN(Bridge bridge, EncodeFrom(*options_.tokenizer, *tail, begin));
  HONE_RETURN_IF_ERROR(CheckVocab(bridge.token_ids, options_.vocab));
  return bridge;
}

}  // namespace hone
