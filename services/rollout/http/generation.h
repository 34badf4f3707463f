// A request on its way through the engine.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "services/rollout/api_port.h"
#include "services/rollout/http/choice.h"
#include "services/rollout/http/completion_request.h"

namespace hone {

struct Usage {
  int64_t prompt_tokens = 0;
  int64_t completion_tokens = 0;
  int64_t weights_step = 0;  // of the latest token
};

// Destroying it frees whatever the engine still holds for it.
class Generation {
 public:
  static absl::StatusOr<std::unique_ptr<Generation>> Start(CompletionRequest request,
                                                           const ServedModel& model, ApiPort& port);

  // Hands the choices what the engine has sampled, after waiting at most `wait` for it.
  absl::Status Advance(absl::Duration wait);

  bool done() const;
  const CompletionRequest& request() const { return request_; }
  // `n` for the first prompt, then `n` for the next.
  std::span<Choice> choices() { return choices_; }
  const Usage& usage() const { return usage_; }

 private:
  struct PromptCall {
    std::unique_ptr<ApiCall> call;  // null once its choices have finished
    bool heard_from = false;
  };

  explicit Generation(CompletionRequest request) : request_(std::move(request)) {}
  void Apply(const ApiUpdate& update, PromptCall& prompt, std::span<Choice> choices);

  const CompletionRequest request_;
  std::vector<PromptCall> calls_;
  std::vector<Choice> choices_;
  Usage usage_;
  absl::Time last_news_;
};

}  // namespace hone
