// Moves one shard: gathers its weights, and sums their gradient back into the parts.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <optional>

#include "absl/functional/function_ref.h"
#include "common/collectives/communicator.h"
#include "common/model/shards.h"

namespace hone {

// What the transfers of one model have in common.
struct ShardRoute {
  ShardRoute(Communicator& group, at::ScalarType reduce_type, bool parts_on_host);

  Communicator& group;
  at::ScalarType reduce_type;
  // Set only if parts lie on another device than the group's.
  std::optional<c10::Stream> uploads;
  std::optional<c10::Stream> downloads;
  // False once an exception has left an operation half done. After any other, the call that threw
  // may be made again.
  bool in_step = true;
};

// Its arguments must outlive it. The calls about gradients do nothing for frozen weights.
class ShardTransfer {
 public:
  ShardTransfer(const Shard& shard, ShardRoute& route) : shard_(shard), route_(route) {}
  ShardTransfer(const ShardTransfer&) = delete;
  ~ShardTransfer();

  void StartGather();
  // The weights have their values from now until Release.
  void AwaitGather();
  void Release();

  // The gradient is zero, and can be added to until StartReduce.
  void OpenGradient();
  void StartReduce();
  // Adds the sum over the group to the shard's gradient.
  void AwaitReduce();

 private:
  Tensor OwnPart(const Tensor& whole) const;
  // On `queue`, if there is one, after all that the thread has queued so far.
  void Communicate(const std::optional<c10::Stream>& queue, absl::FunctionRef<void()> calls);

  const Shard& shard_;
  ShardRoute& route_;
  Tensor weights_;
  Tensor gradient_;
  Tensor downloaded_;
  Pending gather_;
  Pending reduce_;
  std::optional<c10::Event> uploaded_;
  std::optional<c10::Event> reduced_;
};

}  // namespace hone
