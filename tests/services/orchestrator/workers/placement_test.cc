#include "services/orchestrator/workers/placement.h"

#include <random>

#include "gmock/gmock.h"

namespace hone {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(Placement, ARunTakesNoTrainerUntilItCanHaveAServerToo) {
  Placement placement(/*tenants=*/1);
  placement.AddRun(1, {});
  placement.AddWorker(10, /*trains=*/true, "");
  EXPECT_THAT(placement.Rebalance(), IsEmpty());
  placement.AddWorker(11, /*trains=*/false, "");
  placement.Rebalance();
  EXPECT_THAT(placement.WorkersOf(1), ElementsAre(10, 11));
}

TEST(Placement, WeightsInMemoryReachOnlyTheTrainersOwnServer) {
  for (const bool in_memory : {true, false}) {
    Placement placement(/*tenants=*/1);
    for (const int64_t worker : {10, 11}) placement.AddWorker(worker, worker == 10, "a");
    for (const int64_t worker : {20, 21}) placement.AddWorker(worker, worker == 20, "b");
    placement.AddWorker(30, /*trains=*/false, "");
    placement.AddRun(1, {.in_memory = in_memory});
    placement.Rebalance();
    EXPECT_EQ(placement.WorkersOf(1),
              (in_memory ? std::set<int64_t>{10, 11} : std::set<int64_t>{10, 11, 30}));
  }
}

TEST(Placement, LaterTenantsDoNotKeepAnotherModelWaiting) {
  Placement placement(/*tenants=*/4);
  placement.AddWorker(10, /*trains=*/true, "");
  for (const auto& [run, key] : {std::pair(1, "a"), {2, "a"}, {3, "b"}, {4, "a"}}) {
    placement.AddRun(run, {.key = key, .servers = false});
    placement.Rebalance();
  }
  EXPECT_THAT(placement.RunsOn(10), ElementsAre(1, 2));
  placement.RemoveRun(1);
  placement.RemoveRun(2);
  placement.Rebalance();
  EXPECT_THAT(placement.RunsOn(10), ElementsAre(3));
}

TEST(Placement, ASecondModelGetsHalfOfTheServers) {
  Placement placement(/*tenants=*/4);
  for (int64_t worker = 0; worker < 10; ++worker) placement.AddWorker(worker, worker < 2, "");
  for (const auto& [run, key] : {std::pair(1, "a"), {2, "b"}, {3, "a"}}) {
    placement.AddRun(run, {.key = key});
    placement.Rebalance();
  }
  for (const int run : {1, 2, 3}) EXPECT_EQ(placement.WorkersOf(run).size(), 1 + 4);
}

TEST(Placement, WhateverComesAndGoesAWorkerHoldsOneBaseAndTheMovesTellAll) {
  for (int seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    Placement placement(/*tenants=*/3);
    std::map<int64_t, Needs> runs;
    std::map<int64_t, std::set<int64_t>> held;  // by worker, as the moves have it
    const auto any = [&](auto& map) {
      return std::next(map.begin(), random() % map.size())->first;
    };
    for (int64_t id = 0; id < 100; ++id) {
      if (const int dice = random() % 10; dice < 4) {
        placement.AddWorker(id, /*trains=*/random() % 3 == 0, "");
        held[id];
      } else if (dice < 7) {
        runs[id].servers = random() % 4 != 0;
        if (random() % 4 != 0) runs[id].key = std::to_string(random() % 2);
        placement.AddRun(id, runs[id]);
      } else if (dice < 8 && !held.empty()) {
        placement.RemoveWorker(held.extract(any(held)).key());
      } else if (!runs.empty()) {
        const int64_t run = runs.extract(any(runs)).key();
        placement.RemoveRun(run);
        for (auto& [worker, tenants] : held) tenants.erase(run);
      }
      for (const Placement::Move& move : placement.Rebalance()) {
        std::set<int64_t>& tenants = held.at(move.worker);
        ASSERT_TRUE(move.joins ? tenants.insert(move.run).second : tenants.erase(move.run) == 1);
        ASSERT_LE(tenants.size(), 3);
        for (const int64_t other : tenants) {
          if (!move.joins || other == move.run) continue;
          ASSERT_TRUE(runs.at(other).key && runs.at(other).key == runs.at(move.run).key);
        }
      }
      for (const auto& [worker, tenants] : held) ASSERT_EQ(placement.RunsOn(worker), tenants);
      ASSERT_THAT(placement.Rebalance(), IsEmpty()) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace hone
