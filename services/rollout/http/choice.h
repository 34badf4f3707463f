// One sampled sequence of a request, from its tokens to the text and calls that the client sees.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/text/reply_reader.h"
#include "common/text/token_text.h"
#include "services/rollout/api_port.h"
#include "services/rollout/http/completion_request.h"

namespace hone {

struct ChoiceNews {
  ReplyParts parts;
  std::vector<ScoredToken> echoed;  // the prompt's tokens. The first has no log-prob: NaN
  std::vector<ScoredToken> tokens;  // kept only if the request asks for ids or log-probs
  std::string_view finish_reason;   // empty until the end

  bool empty() const;
};

class Choice {
 public:
  // All three must outlive it.
  Choice(const ServedModel& model, const CompletionRequest& request, const RequestPrompt& prompt);

  // `scored` is the prompt but for its first token, if the request asks for log-probs.
  void Echo(const std::vector<ScoredToken>& scored);
  // Only until it has finished, which a stop string makes it do before the engine knows.
  void Add(const ApiToken& token);
  void End(Finish finish);

  bool finished() const { return finished_; }
  // What has come since the last time.
  ChoiceNews TakeNews();

 private:
  // False if the text completes a stop string.
  bool AddText(std::string_view text);
  void Pass(std::string_view text, bool last);

  const ServedModel* model_;
  const CompletionRequest* request_;
  const RequestPrompt* prompt_;
  TextDecoder decoder_;
  std::optional<ReplyReader> reader_;  // for a chat
  std::string held_;                   // it could be the start of a stop string
  ChoiceNews news_;
  bool stopped_by_text_ = false;
  bool finished_ = false;
};

}  // namespace hone
