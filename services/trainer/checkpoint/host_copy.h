// Host memory for a copy of a rank's state, so that training can go on while that is written.
#pragma once

#include <optional>

#include "common/collectives/communicator.h"

namespace hone {

// One mapping, which goes back to the system with the last tensor in it. The heap would keep that
// memory.
class HostCopy {
 public:
  static int64_t RoomFor(int64_t tensor_bytes);

  // All ranks call it, each with its own size. Nothing if those on this machine would take over
  // half of its free memory.
  static std::optional<HostCopy> Reserve(int64_t bytes, Communicator& ranks);

  at::Tensor Keep(const at::Tensor& tensor);

 private:
  at::Tensor memory_;
  int64_t used_ = 0;
};

}  // namespace hone
