// Fetches a run's new weights from files or a broadcast, on other threads, while decoding goes on.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "common/weights/transfer/broadcast_group.h"

namespace hone {

// It is for the engine's thread, and never waits. It holds one version in host memory, apart from
// the one that is served.
class WeightReceiver {
 public:
  struct Arrival {
    v1::WeightsUpdated answer;
    WeightImage weights;  // their hash is right. Empty if the answer has an error.
    absl::Status fatal;   // nothing else could be sent that would mend it
  };

  // `wake` is called, on any thread and even after this is gone, when Next has something.
  WeightReceiver(const v1::RunSpec& spec, at::Device device, int32_t tenants,
                 std::function<void()> wake);

  // Updates are fetched one at a time, in order.
  void Ask(v1::UpdateWeights update);
  void Leave(int64_t group);

  // Call it until it gives nothing. The next call may change an arrival's weights.
  std::optional<Arrival> Next();

 private:
  struct Fetch;

  void StartNext();
  void StartBroadcast();
  void StartReading();

  const BroadcastOptions options_;
  const bool keeps_base_;
  const std::function<void()> wake_;
  std::deque<v1::UpdateWeights> asked_;
  std::shared_ptr<Fetch> fetch_;  // under way, or over and not yet taken
  WeightImage held_;              // while there is no fetch
  int64_t group_ = 0;             // the latest that it has been in
  std::optional<GroupSeat> seat_;
  std::optional<LooseThread> reader_;
};

}  // namespace hone
