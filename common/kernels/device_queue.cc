#include "common/kernels/device_queue.h"

#include <c10/core/impl/VirtualGuardImpl.h>

namespace hone {

void UseOwnQueue(c10::Device device, bool urgent) {
  if (device.is_cpu()) return;
  const c10::impl::VirtualGuardImpl driver(device.type());
  driver.exchangeStream(driver.getStreamFromGlobalPool(device, urgent));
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
