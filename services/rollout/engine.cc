#include "services/rollout/engine.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace hone {

Engine::Engine(ServedWeights weights, const EngineOptions& options)
    : weights_(std::move(weights)),
      scheduler_(options.limits),
      runner_(weights_.decoder, weights_.adapter,
              {options.limits.pages, options.limits.running_sequences, options.fp8_cache,
               options.graphs}) {}

void Engine::Serve(ServedWeights weights) {
  weights_ = std::move(weights);
  runner_.Use(weights_.decoder, weights_.adapter);
}

absl::Status Engine::Start(v1::StartGroup request) {
  const int64_t vocab = weights_.decoder->config().vocab;
  for (const int32_t id : request.prompt_ids()) {
    if (id >= 0 && id < vocab) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "a prompt has token ", id, ", but the model has ", vocab, ". Use the model's tokenizer."));
  }
  return scheduler_.Start(std::move(request));
}

absl::StatusOr<Engine::StepResult> Engine::Step() {
  while (const std::optional<StepPlan> plan = scheduler_.Plan()) {
    queued_.push_back({runner_.Queue(*plan), weights_.version,
                       plan->segments.empty() ? 0 : std::ssize(plan->tokens)});
  }
  const QueuedStep step = std::move(queued_.front());
  queued_.pop_front();
  step.pending.work.Await();
  const SampledTokens& sampled = step.pending.tokens;
  const std::span ids(sampled.ids.data_ptr<int64_t>(), sampled.ids.numel());
  const std::span logprobs(sampled.logprobs.data_ptr<float>(), ids.size());
  if (!std::ranges::all_of(logprobs, [](float value) { return std::isfinite(value); })) {
    return absl::InternalError(
        absl::StrCat("the weights of step ", step.version.step(),
                     " give logits that are not finite. If training caused it, lower optim.lr."));
  }
  const double now = absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch());
  return StepResult{.finished = scheduler_.Advance(ids, logprobs, step.version, now),
                    .prefilled_tokens = step.prefilled_tokens,
                    .sampled_tokens = std::ssize(ids)};
}

}  // namespace hone
