#include "services/orchestrator/rl/filters.h"

#include <algorithm>
#include <cmath>

namespace hone {
namespace {

constexpr int kLoopTokens = 3000;
constexpr double kLoopProbability = 0.99;
// Tokenizers give their rarest tokens the highest ids.
constexpr int32_t kRareIds = 100'000;
constexpr double kNatsBelowUniform = 2;

bool IsStuckInALoop(const v1::Trajectory& sampled) {
  const double certain = std::log(kLoopProbability);
  int run = 0;
  return std::ranges::any_of(sampled.logprobs(), [&](float logprob) {
    run = logprob > certain ? run + 1 : 0;
    return run == kLoopTokens;
  });
}

bool HasGibberish(const v1::Trajectory& sampled, int64_t vocab) {
  const double unlikely = -std::log(vocab) - kNatsBelowUniform;
  for (int i = 0; i < sampled.token_ids_size(); ++i) {
    if (sampled.token_ids(i) > kRareIds && sampled.logprobs(i) < unlikely) return true;
  }
  return false;
}

}  // namespace

bool HasFilter(const v1::AdvantageSpec& spec, v1::Filter filter) {
  return std::ranges::count(spec.filters(), filter) > 0;
}

std::string_view FilterThatFires(const v1::Trajectory& sampled, const v1::AdvantageSpec& spec,
                                 int64_t vocab) {
  if (HasFilter(spec, v1::FILTER_REPETITION) && IsStuckInALoop(sampled)) return "repetition";
  if (HasFilter(spec, v1::FILTER_GIBBERISH) && HasGibberish(sampled, vocab)) return "gibberish";
  return {};
}

}  // namespace hone
