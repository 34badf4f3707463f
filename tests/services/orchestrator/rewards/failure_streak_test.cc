#include "services/orchestrator/rewards/failure_streak.h"

#include "gtest/gtest.h"

namespace hone {
namespace {

TEST(FailureStreak, WaitsForEarlierAttempts) {
  FailureStreak streak(2, 3);
  const int64_t slow = streak.Begin();
  streak.Fail(streak.Begin(), 1);
  streak.Fail(streak.Begin(), 1);
  EXPECT_FALSE(streak.TooLong());
  streak.Succeed(slow);
  EXPECT_FALSE(streak.TooLong());  // the limit is now the later one
  streak.Fail(streak.Begin(), 1);
  EXPECT_TRUE(streak.TooLong());
}

TEST(FailureStreak, ForgetsWhatBeganBeforeASuccess) {
  FailureStreak streak(2, 2);
  const int64_t slow = streak.Begin();
  streak.Fail(streak.Begin(), 1);
  streak.Succeed(streak.Begin());
  streak.Fail(slow, 1);
  streak.Fail(streak.Begin(), 1);
  EXPECT_FALSE(streak.TooLong());
  streak.Drop(streak.Begin());
  streak.Fail(streak.Begin(), 1);
  EXPECT_TRUE(streak.TooLong());
}

}  // namespace
}  // namespace hone
