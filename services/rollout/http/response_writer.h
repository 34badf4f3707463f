// A generation's results in OpenAI's form: whole, or as server-sent events.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "services/rollout/http/generation.h"
#include "services/rollout/http/served_model.h"

namespace hone {

inline constexpr char kLastEvent[] = "data: [DONE]\n\n";

std::string Event(const Json& data);

// It takes the news from the generation's choices.
class ResponseWriter {
 public:
  ResponseWriter(const ServedModel& model, Generation& generation);

  // Once the generation is done.
  std::string Whole();

  // One for each choice that has news, and the usage once the generation is done.
  std::string Events();

 private:
  struct Written {
    bool anything = false;
    int64_t characters = 0;
  };

  Json Envelope(Json choices, bool with_usage);
  Json ChoiceJson(size_t index, const ChoiceNews& news);
  Json MessageJson(const ReplyParts& parts, bool first) const;

  const ServedModel& model_;
  Generation& generation_;
  const CompletionRequest& request_;
  const std::string id_;
  const int64_t created_;
  std::vector<Written> written_;
  bool opened_ = false;
};

}  // namespace hone
