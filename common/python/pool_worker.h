// A pool's worker: its process, the calls that it is running, and those that wait for it.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>

#include "common/base/stopwatch.h"
#include "common/python/code_channel.h"
#include "common/python/code_host.h"
#include "common/python/python_process.h"

namespace hone {

// Calls wait in separate lines, so that async ones are not held up by the main thread.
enum Lane { kAlone, kMainThread, kConcurrent };
inline constexpr std::array kLanes = {kAlone, kMainThread, kConcurrent};

inline Lane LaneOf(const CodeCall& call) {
  if (call.routing.alone) return kAlone;
  return call.routing.concurrent ? kConcurrent : kMainThread;
}

struct WaitingCalls {
  void Add(CodeCall call) {
    std::deque<CodeCall>& line = lanes[LaneOf(call)];
    call.routing.urgent ? line.push_front(std::move(call)) : line.push_back(std::move(call));
  }
  CodeCall Take(Lane lane) {
    CodeCall call = std::move(lanes[lane].front());
    lanes[lane].pop_front();
    return call;
  }
  size_t size() const { return lanes[0].size() + lanes[1].size() + lanes[2].size(); }

  std::array<std::deque<CodeCall>, kLanes.size()> lanes;
};

struct PoolWorker {
  static constexpr int kMostConcurrent = 200;  // server.py has a thread for each

  struct Running {
    CodeCall call;
    Stopwatch age;
  };

  bool HasRoom(Lane lane) const {
    if (channel == nullptr || running_in[kAlone] > 0) return false;
    if (lane == kAlone) return running.empty();
    return pinned.lanes[kAlone].empty() &&
           running_in[lane] < (lane == kMainThread ? 1 : kMostConcurrent);
  }

  std::unique_ptr<PythonProcess> process;
  std::unique_ptr<CodeChannel> channel;  // null while it starts
  Stopwatch age;
  std::map<int64_t, Running> running;  // by serial number
  std::array<int, kLanes.size()> running_in = {};
  int64_t last_serial = 0;
  WaitingCalls pinned;
};

}  // namespace hone
