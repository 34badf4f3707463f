#include "services/trainer/activation_offload.h"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <map>

namespace hone {
namespace {

c10::Stream ThreadQueue(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

}  // namespace

ActivationOffload::ActivationOffload(const v1::OffloadSpec& spec, at::Device device)
    : spec_(spec), device_(device) {
  if (!device.is_cpu())
    queue_ = c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
}

// A pass that runs out of memory leaves copies in flight, whose memory the next try would reuse.
ActivationOffload::~ActivationOffload() {
  try {
    Await();
  } catch (const c10::Error&) {  // the device has failed, which the pass has already thrown
  }
}

void ActivationOffload::Park(std::span<Tensor* const> tensors) { Move(tensors, /*to_host=*/true); }

void ActivationOffload::Fetch(std::span<Tensor* const> tensors) {
  Move(tensors, /*to_host=*/false);
}

void ActivationOffload::Move(std::span<Tensor* const> tensors, bool to_host) {
  std::map<const c10::StorageImpl*, Tensor> moved;
  std::vector<Tensor> originals;  // so that no two storages have one address
  for (Tensor* tensor : tensors) {
    originals.push_back(*tensor);
    Tensor& bytes = moved[tensor->storage().unsafeGetStorageImpl()];
    if (!bytes.defined()) {
      bytes = MoveBytes(at::empty({0}, tensor->options().dtype(at::kByte)).set_(tensor->storage()),
                        to_host);
    }
    *tensor =
        at::empty({0}, tensor->options().device(bytes.device()))
            .set_(bytes.storage(), tensor->storage_offset(), tensor->sizes(), tensor->strides());
  }
}

Tensor ActivationOffload::MoveBytes(const Tensor& bytes, bool to_host) {
  const Tensor target =
      to_host ? StagingBuffer(bytes.numel(), at::kByte, spec_.pin_memory() ? device_ : at::kCPU)
              : at::empty({bytes.numel()}, bytes.options().device(device_));
  Copy& copy = in_flight_.emplace_back(to_host ? bytes : target);
  if (queue_) {
    // The thread's queue may still be writing the source, or using the target's memory.
    c10::Event ready(device_.type());
    ready.record(ThreadQueue(device_));
    ready.block(*queue_);
  }
  {
    const c10::OptionalStreamGuard guard(queue_);
    target.copy_(bytes, /*non_blocking=*/spec_.pin_memory());
  }
  if (queue_) copy.done.emplace(device_.type()).record(*queue_);
  if (to_host) Retire(spec_.max_inflight_activations());
  return target;
}

void ActivationOffload::Retire(size_t keep) {
  for (; in_flight_.size() > keep; in_flight_.pop_front()) {
    if (in_flight_.front().done) in_flight_.front().done->block(ThreadQueue(device_));
  }
}

}  // namespace hone
