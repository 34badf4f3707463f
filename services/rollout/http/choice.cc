#include "services/rollout/http/choice.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace hone {

bool ChoiceNews::empty() const {
  return parts.reasoning.empty() && parts.content.empty() && echoed.empty() && tokens.empty() &&
         finish_reason.empty();
}

Choice::Choice(const ServedModel& model, const CompletionRequest& request,
               const RequestPrompt& prompt)
    : model_(&model),
      request_(&request),
      prompt_(&prompt),
      decoder_(*model.tokenizer, std::span(prompt.ids).last(request.chat ? 0 : prompt.ids.size())) {
  if (request.chat) reader_ = model.parser.Reader(prompt.text, request.tools);
}

void Choice::Echo(const std::vector<ScoredToken>& scored) {
  news_.parts.content = prompt_->text;
  if (!request_->logprobs) return;
  news_.echoed = {{prompt_->ids[0], std::numeric_limits<float>::quiet_NaN()}};
  news_.echoed.insert(news_.echoed.end(), scored.begin(), scored.end());
}

void Choice::Add(const ApiToken& token) {
  if (request_->logprobs || request_->return_token_ids) news_.tokens.push_back(token);
  if (token.finish == Finish::kStop) return End(Finish::kStop);

  const VocabularyEntry entry = model_->tokenizer->Entry(token.id);
  if (!entry.special || !request_->skip_special_tokens ||
      (request_->chat && model_->parser.GivesText(token.id, request_->tools))) {
    if (!AddText(decoder_.Add(token.id))) return End(Finish::kStop);
  } else if (std::ranges::count(request_->stops, entry.spelling) > 0) {
    return End(Finish::kStop);
  }
  if (token.finish == Finish::kLength) End(Finish::kLength);
}

void Choice::End(Finish finish) {
  if (!stopped_by_text_) AddText(decoder_.Flush());
  Pass(held_, /*last=*/true);
  ToolCalls& calls = news_.parts.calls;
  if (!request_->parallel_calls && calls.size() > 1) calls.resize(1);
  if (finish == Finish::kLength && !stopped_by_text_) {
    news_.finish_reason = "length";
  } else {
    news_.finish_reason = calls.empty() ? "stop" : "tool_calls";
  }
  finished_ = true;
}

ChoiceNews Choice::TakeNews() { return std::exchange(news_, {}); }

// The stop string that ends first wins, so that the result does not depend on the tokens' edges.
bool Choice::AddText(std::string_view text) {
  held_ += text;
  std::optional<std::pair<size_t, size_t>> first;  // its end, and its beginning
  size_t unsure = 0;
  for (const std::string& stop : request_->stops) {
    unsure = std::max(unsure, PartialTagSize(held_, stop));
    const size_t begin = held_.find(stop);
    if (begin == std::string::npos) continue;
    const std::pair found(begin + stop.size(), begin);
    if (!first || found < *first) first = found;
  }
  if (first) {
    held_.resize(request_->include_stop ? first->first : first->second);
    stopped_by_text_ = true;
    return false;
  }
  const size_t sure = held_.size() - unsure;
  Pass(std::string_view(held_).substr(0, sure), /*last=*/false);
  held_.erase(0, sure);
  return true;
}

void Choice::Pass(std::string_view text, bool last) {
  if (reader_) return reader_->Read(text, last, news_.parts);
  news_.parts.content += text;
}

}  // namespace hone
