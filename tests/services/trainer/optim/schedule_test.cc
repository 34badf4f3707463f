// The awkward cases. test_optimizers.py compares the ordinary ones with transformers.
#include "services/trainer/optim/schedule.h"

#include <google/protobuf/text_format.h>

#include <random>

#include "gmock/gmock.h"

namespace hone {
namespace {

using ::testing::ElementsAre;

std::vector<double> Rates(const std::string& scheduler, std::optional<int64_t> length, int steps) {
  v1::RunSpec spec;
  spec.mutable_optim()->set_lr(8);
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(scheduler, spec.mutable_scheduler()));
  std::vector<double> rates;
  for (int step = 0; step < steps; ++step) rates.push_back(LearningRate(spec, step, length));
  return rates;
}

TEST(ScheduleTest, ARunOfOneStepTakesItAtThePeak) {
  for (const std::string type : {"LINEAR", "COSINE", "COSINE_WITH_RESTARTS", "POLYNOMIAL", "WSD"}) {
    EXPECT_THAT(Rates("min_lr: 1 type: SCHEDULER_TYPE_" + type, 1, 3), ElementsAre(8, 1, 1))
        << type;
  }
}

TEST(ScheduleTest, AWarmUpLongerThanTheRunIsNotHurried) {
  EXPECT_THAT(Rates("type: SCHEDULER_TYPE_COSINE warmup_steps: 4", 2, 6),
              ElementsAre(0, 2, 4, 6, 8, 8));
}

TEST(ScheduleTest, ARunWithNoEndHoldsThePeak) {
  EXPECT_THAT(Rates("warmup_steps: 2 min_lr: 4", std::nullopt, 4), ElementsAre(4, 6, 8, 8));
}

TEST(ScheduleTest, DecayStepsAreAtMostThoseAfterTheWarmUp) {
  const std::string linear = "type: SCHEDULER_TYPE_LINEAR warmup_steps: 1 decay_steps: ";
  EXPECT_THAT(Rates(linear + "1", 5, 6), ElementsAre(0, 8, 8, 8, 8, 0));
  EXPECT_THAT(Rates(linear + "2", 5, 6), ElementsAre(0, 8, 8, 8, 4, 0));
  EXPECT_THAT(Rates(linear + "99", 5, 6), ElementsAre(0, 8, 6, 4, 2, 0));
}

TEST(ScheduleTest, AShareOfTheStepsIsRoundedDownAsADecimal) {
  EXPECT_THAT(Rates("warmup_ratio: 0.29", 10, 3), ElementsAre(0, 4, 8));
  const std::vector<double> rates = Rates("warmup_ratio: 0.29", 100, 30);
  EXPECT_LT(rates[28], 8);
  EXPECT_EQ(rates[29], 8);
}

TEST(ScheduleTest, AnyScheduleStaysInRangeAndEndsAtTheFloor) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return std::uniform_int_distribution(0, most)(random); };
  for (int trial = 0; trial < 2000; ++trial) {
    v1::SchedulerSpec schedule;
    schedule.set_type(static_cast<v1::SchedulerType>(v1::SCHEDULER_TYPE_LINEAR + up_to(4)));
    schedule.set_warmup_steps(up_to(5));
    schedule.set_decay_steps(1 + up_to(20));
    schedule.set_num_restarts(1 + up_to(20));
    schedule.set_power(0.05 + up_to(3));
    schedule.set_stable_ratio(up_to(4) / 4.0);
    schedule.set_min_lr(1);
    std::string text;
    ASSERT_TRUE(google::protobuf::TextFormat::PrintToString(schedule, &text));
    const int length = schedule.warmup_steps() + 1 + up_to(12);
    const std::vector<double> rates = Rates(text, length, length + 3);
    ASSERT_TRUE(std::ranges::all_of(rates, [](double rate) { return rate >= 1 && rate <= 8; }))
        << text;
    ASSERT_EQ(rates[schedule.warmup_steps()], 8) << text;
    ASSERT_GT(rates[length - 1], 1) << text;
    ASSERT_THAT(std::span(rates).last(3), testing::Each(1)) << text;
  }
}

}  // namespace
}  // namespace hone
