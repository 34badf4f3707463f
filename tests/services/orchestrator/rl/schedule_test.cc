#include "services/orchestrator/sampling/schedule.h"

#include "gmock/gmock.h"

namespace hone {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;

TEST(Schedule, HoldsAStepUntilItsVersionIsFreshEnough) {
  Schedule schedule(/*max_staleness=*/1, std::nullopt);
  schedule.AddServer(9);
  for (int step = 1; step <= 3; ++step) schedule.AddGroup(10 * step, step);
  EXPECT_THAT(schedule.Assign(), ElementsAre(FieldsAre(9, 10, 1), FieldsAre(9, 20, 2)));
  EXPECT_THAT(schedule.Assign(), IsEmpty());
  schedule.SetVersion(1);
  EXPECT_THAT(schedule.Assign(), ElementsAre(FieldsAre(9, 30, 3)));
}

TEST(Schedule, PrefersTheLeastLoadedServerAndMovesALostOnesGroups) {
  Schedule schedule(/*max_staleness=*/0, std::nullopt);
  schedule.AddServer(1);
  schedule.AddServer(2);
  for (int group = 1; group <= 3; ++group) schedule.AddGroup(group, 1);
  EXPECT_THAT(schedule.Assign(),
              ElementsAre(FieldsAre(1, 1, 1), FieldsAre(2, 2, 1), FieldsAre(1, 3, 1)));
  schedule.Finish(1, 1);
  schedule.RemoveServer(1);
  EXPECT_THAT(schedule.Assign(), ElementsAre(FieldsAre(2, 3, 1)));
  schedule.Finish(1, 3);
  EXPECT_TRUE(schedule.Runs(2, 3));
  schedule.Finish(2, 3);
  EXPECT_THAT(schedule.Running(), ElementsAre(FieldsAre(2, 2, 1)));
}

}  // namespace
}  // namespace hone
