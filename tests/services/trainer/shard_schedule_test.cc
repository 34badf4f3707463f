#include "services/trainer/parallel/shard_schedule.h"

#include <gtest/gtest.h>

#include <map>
#include <set>

#include "common/model/shards.h"

namespace hone {
namespace {

// Follows a schedule, and fails the test at any step that is out of order.
struct Replay {
  explicit Replay(const PassPlan& plan) {
    for (const auto [action, layer] : ScheduleShards(plan)) {
      EXPECT_TRUE(Take(action, layer)) << action << " of layer " << layer;
      most_held = std::max(most_held, held.size());
      most_gradients = std::max(most_gradients, open.size() + reducing.size());
    }
    EXPECT_TRUE(held.empty() && open.empty() && reducing.empty());
  }

  bool Take(ShardStep::Action action, int64_t layer) {
    switch (action) {
      case ShardStep::kStartGather:
        ++gathers[layer];
        return held.emplace(layer, uses.size()).second;
      case ShardStep::kAwaitGather:
        unhidden += held.at(layer) == uses.size();
        ready.insert(layer);
        return true;
      case ShardStep::kRelease:
        return held.erase(layer) + ready.erase(layer) == 2;
      case ShardStep::kOpenGradient:
        return !reducing.contains(layer) && open.insert(layer).second;
      case ShardStep::kStartReduce:
        ++reduces[layer];
        return open.erase(layer) == 1 && reducing.emplace(layer, uses.size()).second;
      case ShardStep::kAwaitReduce:
        unhidden += reducing.at(layer) == uses.size();
        return reducing.erase(layer) == 1;
      case ShardStep::kUse:
        uses.push_back(layer);
        return ready.contains(layer) && ready.contains(kOuterLayer);
    }
    return false;
  }

  std::map<int64_t, size_t> held;  // with the number of uses before the transfer began
  std::map<int64_t, size_t> reducing;
  std::set<int64_t> ready;
  std::set<int64_t> open;
  std::vector<int64_t> uses;
  std::map<int64_t, int> gathers;
  std::map<int64_t, int> reduces;
  size_t most_held = 0;
  size_t most_gradients = 0;
  int unhidden = 0;  // transfers that were awaited with nothing computed since their start
};

TEST(ShardScheduleTest, EveryLayerIsThereWhenItIsUsedAndItsTransfersOverlapOthers) {
  for (int64_t layers = 1; layers <= 5; ++layers) {
    for (int64_t passes = 1; passes <= 3; ++passes) {
      for (const bool backward : {false, true}) {
        for (const bool reshard : {false, true}) {
          Replay replay({layers, passes, backward, reshard});
          EXPECT_EQ(std::ssize(replay.uses), passes * (1 + (backward ? 2 : 1) * layers));
          // The very first gather, and the last layer's and the outer one's reductions.
          EXPECT_EQ(replay.unhidden, backward ? 3 : 1);
          EXPECT_LE(replay.most_held, reshard ? 3 : layers + 1);
          EXPECT_LE(replay.most_gradients, 3);
          for (int64_t layer = kOuterLayer; layer < layers; ++layer) {
            const bool once = layer == kOuterLayer;
            EXPECT_LE(replay.gathers[layer], once || !reshard ? 1 : (backward ? 2 : 1) * passes);
            EXPECT_EQ(replay.reduces[layer], backward * (once ? 1 : passes));
          }
        }
      }
    }
  }
}

TEST(ShardScheduleTest, NoPassMovesNothing) {
  EXPECT_TRUE(ScheduleShards({.layers = 3, .passes = 0, .backward = true}).empty());
}

}  // namespace
}  // namespace hone
