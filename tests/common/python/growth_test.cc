#include "common/python/growth.h"

#include "gtest/gtest.h"

namespace hone {
namespace {

// The size that a pool settles at, if the load stays as it is.
int Settled(PoolLoad load) {
  load.workers = load.busy = 1;
  if (load.available_bytes == 0) load.available_bytes = int64_t{64} << 30;
  while (ShouldGrow(load)) ++load.workers;
  return load.workers;
}

TEST(Growth, GivesEachSleepingCallAWorker) {
  EXPECT_EQ(
      Settled(
          {.waiting = 15, .call_seconds = 2, .start_seconds = 5, .computing = false, .cores = 2}),
      16);
}

TEST(Growth, LeavesABurstOfQuickCallsToOneWorker) {
  EXPECT_EQ(Settled({.waiting = 1000, .call_seconds = 0.002, .start_seconds = 5, .cores = 64}), 1);
}

TEST(Growth, GivesComputingCallsNoMoreThanTheCores) {
  EXPECT_EQ(Settled({.waiting = 100, .call_seconds = 2, .start_seconds = 0.2, .cores = 4}), 4);
}

TEST(Growth, LeavesMemoryFree) {
  EXPECT_EQ(Settled({.waiting = 15,
                     .call_seconds = 2,
                     .computing = false,
                     .worker_bytes = int64_t{1} << 30,
                     .available_bytes = int64_t{2} << 30}),
            1);
}

}  // namespace
}  // namespace hone
