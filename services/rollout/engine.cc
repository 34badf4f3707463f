#include "services/rollout/engine.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/status.h"

namespace hone {
namespace {

template <typename T>
std::span<const T> Values(const Tensor& x) {
  return x.defined() ? std::span<const T>(x.data_ptr<T>(), x.numel()) : std::span<const T>();
}

}  // namespace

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

absl::Status Engine::CheckIds(absl::Span<const int32_t> ids) const {
  const int64_t vocab = weights_.decoder->config().vocab;
  for (const int32_t id : ids) {
    if (id >= 0 && id < vocab) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "a prompt has token ", id, ", but the model has ", vocab, ". Use the model's tokenizer."));
  }
  return absl::OkStatus();
}

absl::Status Engine::Start(v1::StartGroup request, Owner owner, int32_t top_logprobs) {
  HONE_RETURN_IF_ERROR(CheckIds(request.prompt_ids()));
  return scheduler_.Start(std::move(request), owner, top_logprobs);
}

absl::Status Engine::Extend(const v1::ExtendSequence& request) {
  HONE_RETURN_IF_ERROR(CheckIds(request.token_ids()));
  return scheduler_.Extend(request);
}

absl::StatusOr<Engine::StepResult> Engine::Step() {
  const int64_t preemptions = scheduler_.preemptions();
  while (const std::optional<StepPlan> plan = scheduler_.Plan()) {
    queued_.push_back(
        {runner_.Queue(*plan), weights_.version, plan->decodes() ? 0 : std::ssize(plan->tokens)});
  }
  StepResult result;
  result.preemptions = scheduler_.preemptions() - preemptions;
  if (queued_.empty()) return result;

  const QueuedStep step = std::move(queued_.front());
  queued_.pop_front();
  const auto& [drawn, top, work] = step.pending;
  work.Await();
  const StepTokens tokens = {Values<int64_t>(drawn.ids), Values<float>(drawn.logprobs),
                             Values<int64_t>(top.ids), Values<float>(top.logprobs),
                             runner_.top_count()};
  const double now = absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch());
  static_cast<StepOutcome&>(result) = scheduler_.Advance(tokens, step.version, now);
  if (!result.finite) {
    return absl::InternalError(
        absl::StrCat("the weights of step ", step.version.step(),
                     " give logits that are not finite. If training caused it, lower optim.lr."));
  }
  result.prefilled_tokens = step.prefilled_tokens;
  result.sampled_tokens = std::ssize(tokens.ids);
  return result;
}

}  // namespace hone
