#include "common/kernels/device_queue.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <utility>

namespace hone {

void UseOwnQueue(c10::Device device, bool urgent) {
  // A second one would not be in order with what earlier runs have queued.
  thread_local bool has_one = false;
  if (device.is_cpu() || std::exchange(has_one, true)) return;
  const c10::impl::VirtualGuardImpl driver(device.type());
  // Pools hand their few streams out in turn, and NCCL groups draw on that of the highest priority.
  driver.exchangeStream(driver.getNewStream(device, /*priority=*/urgent ? -1 : 0));
}

QueuedWork::QueuedWork(c10::Device device) {
  if (device.is_cpu()) return;
  event_.emplace(device.type());
  event_->record(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
}

void QueuedWork::Await() const {
  if (event_) event_->synchronize();
}

}  // namespace hone
