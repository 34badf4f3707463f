#include "services/trainer/optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace hone {
namespace {

// Rounds down, but 0.7 of 90 is 63 although the product of the doubles is just under it.
int64_t ShareOf(int64_t steps, double share) {
  return static_cast<int64_t>(static_cast<double>(steps) * share * (1 + 1e-14));
}

double Fraction(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

double Cosine(double progress) { return (1 + std::cos(std::numbers::pi * progress)) / 2; }

// From 1 at the peak to 0 at min_lr. `step` and `length` leave the warm-up out.
double Decay(const v1::SchedulerSpec& schedule, int64_t step, int64_t length) {
  if (step >= length) return 0;
  const auto fall_over_last = [&](int64_t steps) {
    return length - step >= steps ? 1 : Fraction(length - step, steps);
  };
  switch (schedule.type()) {
    case v1::SCHEDULER_TYPE_COSINE:
      return Cosine(Fraction(step, length));
    case v1::SCHEDULER_TYPE_COSINE_WITH_RESTARTS: {
      const int64_t cycle = (length + schedule.num_restarts() - 1) / schedule.num_restarts();
      return Cosine(Fraction(step % cycle, cycle));
    }
    case v1::SCHEDULER_TYPE_POLYNOMIAL:
      return std::pow(fall_over_last(length), schedule.power());
    case v1::SCHEDULER_TYPE_WSD:
      return fall_over_last(length - ShareOf(length, schedule.stable_ratio()));
    default:
      return fall_over_last(
          schedule.has_decay_steps() ? std::min<int64_t>(schedule.decay_steps(), length) : length);
  }
}

}  // namespace

double LearningRate(const v1::RunSpec& spec, int64_t step, std::optional<int64_t> length) {
  const v1::SchedulerSpec& schedule = spec.scheduler();
  const int64_t warmup = schedule.has_warmup_ratio()
                             ? ShareOf(length.value_or(0), schedule.warmup_ratio())
                             : schedule.warmup_steps();
  double height = 1;
  if (step < warmup) {
    height = Fraction(step, warmup);
  } else if (schedule.type() != v1::SCHEDULER_TYPE_CONSTANT && length && *length > warmup) {
    height = Decay(schedule, step - warmup, *length - warmup);
  }
  return std::lerp(schedule.min_lr(), spec.optim().lr(), height);
}

}  // namespace hone
