#include "services/trainer/parallel/shard_transfer.h"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "common/base/progress.h"
#include "common/kernels/kernels.h"

namespace hone {
namespace {

c10::Stream OwnQueue(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

}  // namespace

ShardRoute::ShardRoute(Communicator& group, at::ScalarType reduce_type, bool parts_on_host)
    : group(group), reduce_type(group.size() > 1 ? reduce_type : at::kFloat) {
  if (!parts_on_host || group.device().is_cpu()) return;
  const c10::impl::VirtualGuardImpl driver(group.device().type());
  uploads = driver.getStreamFromGlobalPool(group.device());
  downloads = driver.getStreamFromGlobalPool(group.device());
}

ShardTransfer::~ShardTransfer() {
  Release();
  if (shard_.grad.defined()) LendMemory(shard_.hollow_grad, nullptr);
}

Tensor ShardTransfer::OwnPart(const Tensor& whole) const {
  const int64_t size = shard_.part.numel();
  return whole.narrow(0, route_.group.rank() * size, size);
}

void ShardTransfer::Communicate(const std::optional<c10::Stream>& queue,
                                absl::FunctionRef<void()> calls) {
  if (queue) {
    c10::Event queued(queue->device_type());
    queued.record(OwnQueue(queue->device()));
    queued.block(*queue);
  }
  const c10::OptionalStreamGuard guard(queue);
  route_.in_step = false;
  calls();
  route_.in_step = true;
}

void ShardTransfer::StartGather() {
  const Tensor& part = shard_.part;
  weights_ = at::empty({route_.group.size() * part.numel()},
                       at::device(route_.group.device()).dtype(part.scalar_type()));
  Communicate(route_.uploads, [&] {
    const Tensor own = route_.uploads ? OwnPart(weights_).copy_(part, /*non_blocking=*/true) : part;
    gather_ = route_.group.AllGather(weights_, own);
    if (route_.uploads) uploaded_.emplace(weights_.device().type()).record(*route_.uploads);
  });
}

void ShardTransfer::AwaitGather() {
  Communicate(/*queue=*/{}, [&] { gather_.Wait(); });
  if (uploaded_) uploaded_->block(OwnQueue(weights_.device()));
  for (const auto& [hollow, offset] : shard_.storages) {
    LendMemory(hollow, static_cast<char*>(weights_.data_ptr()) + offset);
  }
}

void ShardTransfer::Release() {
  for (const Shard::Storage& storage : shard_.storages) LendMemory(storage.hollow, nullptr);
  weights_.reset();
}

void ShardTransfer::OpenGradient() {
  if (!shard_.grad.defined()) return;
  gradient_ = at::zeros_like(shard_.hollow_grad);
  LendMemory(shard_.hollow_grad, gradient_.data_ptr());
}

void ShardTransfer::StartReduce() {
  if (!shard_.grad.defined()) return;
  LendMemory(shard_.hollow_grad, nullptr);
  gradient_ = gradient_.to(route_.reduce_type);
  if (route_.downloads) {
    downloaded_ = StagingBuffer(shard_.grad.numel(), route_.reduce_type, gradient_.device());
  }
  Communicate(route_.downloads, [&] {
    reduce_ = route_.group.ReduceScatter(OwnPart(gradient_), gradient_);
    if (!route_.downloads) return;
    reduce_.Wait();
    downloaded_.copy_(OwnPart(gradient_), /*non_blocking=*/true);
    reduced_.emplace(gradient_.device().type()).record(*route_.downloads);
  });
}

void ShardTransfer::AwaitReduce() {
  if (!shard_.grad.defined()) return;
  Communicate(/*queue=*/{}, [&] { reduce_.Wait(); });
  if (reduced_) {
    const InPhase waiting(WorkPhase::kWaiting);
    reduced_->synchronize();
  }
  shard_.grad.add_(reduced_ ? downloaded_ : OwnPart(gradient_));
  gradient_.reset();
  downloaded_.reset();
}

}  // namespace hone
