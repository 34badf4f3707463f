// Holds back a run's groups until the weights that they are to be sampled with are served.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "hone/v1/workers.pb.h"

namespace hone {

class WaitingGroups {
 public:
  // Groups that start from now on wait for that step's weights, whatever they ask for.
  void Expect(int64_t step) { expected_ = std::max(expected_, step); }

  // Takes the command if it starts a group too soon, or is about one that waits.
  bool Hold(v1::WorkerCommand& command) {
    if (command.has_start_group()) {
      v1::StartGroup& start = *command.mutable_start_group();
      if (expected_ > Needed(start)) start.set_weights_step(expected_);
    }
    return Keep(command);
  }

  // The commands that need wait no longer, in order.
  std::vector<v1::WorkerCommand> Serve(int64_t step) {
    served_ = step;
    groups_.clear();
    std::vector<v1::WorkerCommand> ready;
    for (v1::WorkerCommand& command : std::exchange(held_, {})) {
      if (!Keep(command)) ready.push_back(std::move(command));
    }
    return ready;
  }

 private:
  // Those that the server loaded itself. A trainer's of step 0 come after them.
  static constexpr int64_t kFirstWeights = -1;

  static int64_t Needed(const v1::StartGroup& start) {
    return start.has_weights_step() ? start.weights_step() : kFirstWeights;
  }

  static std::optional<int64_t> GroupOf(const v1::WorkerCommand& command) {
    if (command.has_start_group()) return command.start_group().group_id();
    if (command.has_extend_sequence()) return command.extend_sequence().group_id();
    if (command.has_end_sequence()) return command.end_sequence().group_id();
    if (command.has_release_group()) return command.release_group().group_id();
    return std::nullopt;
  }

  bool Keep(v1::WorkerCommand& command) {
    const std::optional<int64_t> group = GroupOf(command);
    if (command.has_start_group() && Needed(command.start_group()) > served_)
      groups_.insert(*group);
    if (!group || !groups_.contains(*group)) return false;
    held_.push_back(std::move(command));
    return true;
  }

  int64_t expected_ = kFirstWeights;
  int64_t served_ = kFirstWeights;
  std::set<int64_t> groups_;
  std::vector<v1::WorkerCommand> held_;
};

}  // namespace hone
