#include "services/rollout/http/generation.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/time/clock.h"
#include "common/base/status.h"

namespace hone {
namespace {

// Time in the engine's queue counts, and on a CPU that can be long.
constexpr absl::Duration kLongestSilence = absl::Minutes(30);

}  // namespace

absl::StatusOr<std::unique_ptr<Generation>> Generation::Start(CompletionRequest request,
                                                              const ServedModel& model,
                                                              ApiPort& port) {
  auto generation = absl::WrapUnique(new Generation(std::move(request)));
  const CompletionRequest& kept = generation->request_;
  for (const RequestPrompt& prompt : kept.prompts) {
    ApiRequest sampling = kept.sampling;
    sampling.prompt_ids = prompt.ids;
    sampling.max_tokens = prompt.max_tokens;
    HONE_ASSIGN_OR_RETURN(generation->calls_.emplace_back().call, port.Submit(std::move(sampling)));
    for (int i = 0; i < kept.n(); ++i) generation->choices_.emplace_back(model, kept, prompt);
    generation->usage_.prompt_tokens += std::ssize(prompt.ids);
  }
  generation->last_news_ = absl::Now();
  return generation;
}

bool Generation::done() const {
  return std::ranges::all_of(calls_, [](const PromptCall& prompt) { return !prompt.call; });
}

absl::Status Generation::Advance(absl::Duration wait) {
  const size_t n = request_.n();
  for (size_t i = 0; i < calls_.size(); ++i) {
    if (!calls_[i].call) continue;
    HONE_ASSIGN_OR_RETURN(const ApiUpdate update,
                          calls_[i].call->Read(std::exchange(wait, absl::ZeroDuration())));
    if (update.prompt.empty() && update.tokens.empty() && !update.done) continue;
    Apply(update, calls_[i], choices().subspan(i * n, n));
    last_news_ = absl::Now();
  }
  if (absl::Now() - last_news_ < kLongestSilence) return absl::OkStatus();
  return absl::DeadlineExceededError(
      absl::StrCat("the engine gave no token for ", absl::FormatDuration(kLongestSilence)));
}

void Generation::Apply(const ApiUpdate& update, PromptCall& prompt, std::span<Choice> choices) {
  if (!std::exchange(prompt.heard_from, true) && request_.echo) {
    for (Choice& choice : choices) choice.Echo(update.prompt);
  }
  for (const ApiToken& token : update.tokens) {
    Choice& choice = choices[token.sequence];
    if (choice.finished()) continue;
    choice.Add(token);
    ++usage_.completion_tokens;
    usage_.weights_step = token.weights_step;
    if (choice.finished() && token.finish == Finish::kNotYet) prompt.call->End(token.sequence);
  }
  for (Choice& choice : choices) {
    if (update.done && !choice.finished()) choice.End(Finish::kLength);  // `max_tokens` was 0
  }
  if (std::ranges::all_of(choices, &Choice::finished)) prompt.call.reset();
}

}  // namespace hone
