// Parks a layer's activations in the host's memory, on a queue that runs beside the arithmetic.
#pragma once

#include <c10/core/Event.h>

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "common/kernels/kernels.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// On a CPU it makes the same copies, which save nothing.
class ActivationOffload {
 public:
  ActivationOffload(const v1::OffloadSpec& spec, at::Device device);
  ~ActivationOffload();

  // Each replaces the tensors with their copies. Those that shared memory still do.
  void Park(std::span<Tensor* const> tensors);
  void Fetch(std::span<Tensor* const> tensors);
  // Makes the thread's queue wait for all copies so far. Call it before using what was fetched.
  void Await() { Retire(0); }

 private:
  struct Copy {
    Tensor on_device;  // its memory must not be reused until the copy is done
    std::optional<c10::Event> done;
  };

  void Move(std::span<Tensor* const> tensors, bool to_host);
  Tensor MoveBytes(const Tensor& bytes, bool to_host);
  void Retire(size_t keep);

  const v1::OffloadSpec spec_;
  const at::Device device_;
  std::optional<c10::Stream> queue_;
  std::deque<Copy> in_flight_;
};

}  // namespace hone
