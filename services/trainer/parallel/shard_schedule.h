// The order in which a sharded model's layers are gathered, used and reduced.
#pragma once

#include <cstdint>
#include <vector>

namespace hone {

struct ShardStep {
  // All but kUse are calls of a ShardTransfer.
  enum Action : uint8_t {
    kStartGather,
    kAwaitGather,
    kRelease,
    kOpenGradient,
    kStartReduce,
    kAwaitReduce,
    kUse
  };

  Action action;
  int64_t layer;  // or kOuterLayer
};

struct PassPlan {
  int64_t layers = 0;
  int64_t passes = 0;
  bool backward = false;
  bool reshard = true;
};

// A pass uses the outer layer, then the others upwards and, if `backward`, downwards again. While
// it uses one, the next is gathered and the last is reduced. The outer layer is needed at both ends
// and in the middle, so it is gathered once and reduced once for all the passes.
std::vector<ShardStep> ScheduleShards(const PassPlan& plan);

}  // namespace hone
