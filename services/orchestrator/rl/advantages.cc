#include "services/orchestrator/rl/advantages.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace hone {
namespace {

// Weighted sums that are equal on paper, such as 0.1 + 0.2 and 0.3, must not look like a signal.
constexpr double kRoundingTolerance = 1e-12;

struct Spread {
  double mean = 0;
  double deviation = 0;  // exactly 0 for equal values, and for fewer than two
};

Spread SpreadOf(std::vector<double> values) {
  std::erase_if(values, [](double value) { return !std::isfinite(value); });
  if (values.empty()) return {};
  const auto [low, high] = std::ranges::minmax(values);
  if (high - low <= kRoundingTolerance * std::max(-low, high)) return {.mean = low};
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / values.size();
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {mean, std::sqrt(squares / (values.size() - 1))};
}

}  // namespace

GroupValues ComputeAdvantages(const GroupValues& rewards, v1::AdvantageScale scale) {
  double batch_divisor = 1;
  if (scale == v1::ADVANTAGE_SCALE_BATCH) {
    std::vector<double> all;
    for (const auto& group : rewards) all.insert(all.end(), group.begin(), group.end());
    batch_divisor = SpreadOf(std::move(all)).deviation;
  }
  GroupValues advantages;
  for (const auto& group : rewards) {
    const Spread spread = SpreadOf(group);
    const double divisor = scale == v1::ADVANTAGE_SCALE_GROUP ? spread.deviation : batch_divisor;
    std::vector<double>& out = advantages.emplace_back(group.size(), 0.0);
    if (spread.deviation == 0 || divisor == 0) continue;
    for (size_t i = 0; i < group.size(); ++i) {
      if (std::isfinite(group[i])) out[i] = (group[i] - spread.mean) / divisor;
    }
  }
  return advantages;
}

std::vector<double> FavourShorter(std::vector<double> rewards, const std::vector<double>& lengths,
                                  double strength) {
  double best = 0;
  for (const double reward : rewards) {
    if (std::isfinite(reward)) best = std::max(best, reward);
  }
  std::vector<size_t> winners;
  double total = 0;
  for (size_t i = 0; i < rewards.size(); ++i) {
    if (best <= 0 || !(std::abs(best - rewards[i]) <= kRoundingTolerance * best)) continue;
    winners.push_back(i);
    total += lengths[i];
  }
  for (const size_t i : winners) {
    rewards[i] *= 1 + strength * std::max(0.0, 1 - lengths[i] * winners.size() / total);
  }
  return rewards;
}

}  // namespace hone
