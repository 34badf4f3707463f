// A request to /v1/completions or /v1/chat/completions, checked and tokenized.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "services/rollout/api_port.h"
#include "services/rollout/http/served_model.h"

namespace hone {

struct RequestPrompt {
  std::vector<int32_t> ids;
  std::string text;
  int32_t max_tokens = 0;
};

struct CompletionRequest {
  bool chat = false;
  std::string model;
  std::vector<RequestPrompt> prompts;
  ApiRequest sampling;  // but for each prompt's ids and `max_tokens`
  std::vector<std::string> stops;
  Json tools;  // null unless calls are sought

  bool stream = false;
  bool include_usage = false;
  bool logprobs = false;
  bool echo = false;
  bool return_token_ids = false;
  bool tokens_as_ids = false;
  bool skip_special_tokens = true;
  bool include_stop = false;
  bool parallel_calls = true;

  int n() const { return static_cast<int>(sampling.seeds.size()); }
};

absl::StatusOr<CompletionRequest> ReadCompletionRequest(std::string_view body, bool chat,
                                                        const ServedModel& model,
                                                        const ApiPort& port);

// NotFound unless the model goes by that name.
absl::Status CheckModelName(const ServedModel& model, std::string_view name);

}  // namespace hone
