// The calling thread's queue of work on a device. On a CPU, work is done when its call returns.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/Event.h>

#include <optional>

namespace hone {

// Gives the thread a queue of its own, which the device runs beside the others. An urgent one goes
// first wherever there is room for only one.
void UseOwnQueue(c10::Device device, bool urgent);

// The work that the thread had queued when this was made.
class QueuedWork {
 public:
  explicit QueuedWork(c10::Device device);

  void Await() const;

 private:
  std::optional<c10::Event> event_;
};

}  // namespace hone
