#include "services/trainer/optim/state_store.h"

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "common/base/progress.h"
#include "common/kernels/host_memory.h"
#include "common/kernels/layouts.h"

namespace hone {
namespace {

using Queue = std::optional<c10::Stream>;

int64_t AlignedBytes(const Tensor& x) { return RoundUp(static_cast<int64_t>(x.nbytes()), 256); }

// Device memory for one piece's state. It belongs to one queue at a time.
class Slot {
 public:
  Slot(int64_t bytes, at::Device device, const Queue& owner)
      : memory_(at::empty({bytes}, at::device(device).dtype(at::kByte))), done_(device.type()) {
    if (owner) done_.record(*owner);
  }

  std::vector<Tensor> ViewsLike(const std::vector<Tensor>& state) const {
    std::vector<Tensor> views;
    int64_t offset = 0;
    for (const Tensor& x : state) {
      views.push_back(
          memory_.narrow(0, offset, static_cast<int64_t>(x.nbytes())).view(x.scalar_type()));
      offset += AlignedBytes(x);
    }
    return views;
  }

  // Queues `work` there, to start once the slot's earlier work is done.
  void Use(const Queue& queue, const std::function<void()>& work) {
    const c10::OptionalStreamGuard guard(queue);
    if (queue) done_.block(*queue);
    work();
    if (queue) done_.record(*queue);
  }

 private:
  Tensor memory_;
  c10::Event done_;
};

int64_t LargestState(std::span<const Piece> pieces) {
  int64_t largest = 0;
  for (const Piece& piece : pieces) {
    int64_t bytes = 0;
    for (const Tensor& x : piece.stretch.state) bytes += AlignedBytes(x);
    largest = std::max(largest, bytes);
  }
  return largest;
}

void Copy(const std::vector<Tensor>& from, const std::vector<Tensor>& to) {
  for (size_t i = 0; i < from.size(); ++i) to[i].copy_(from[i], /*non_blocking=*/true);
}

}  // namespace

StateStore::StateStore(at::Device device, bool offloaded) : device_(device), offloaded_(offloaded) {
  if (!offloaded || device.is_cpu()) return;
  const c10::impl::VirtualGuardImpl driver(device.type());
  uploads_ = driver.getStreamFromGlobalPool(device);
  downloads_ = driver.getStreamFromGlobalPool(device);
}

Tensor StateStore::Zeros(int64_t size, at::ScalarType type) const {
  return offloaded_ ? HostMemory(size, type, device_).zero_()
                    : at::zeros({size}, at::device(device_).dtype(type));
}

void StateStore::Apply(std::span<const Piece> pieces, const StepSettings& settings) const {
  Queue arithmetic;
  if (uploads_) arithmetic = c10::impl::VirtualGuardImpl(device_.type()).getStream(device_);
  // One each to fill, compute and drain. Between steps their memory serves the activations.
  std::vector<Slot> slots;
  while (offloaded_ && slots.size() < 3)
    slots.emplace_back(LargestState(pieces), device_, arithmetic);

  size_t turn = 0;
  for (const Piece& piece : pieces) {
    NoteProgress();
    const StepSettings own = {settings.step, settings.lr * piece.rate, settings.grad_scale,
                              settings.moved};
    const std::vector<Tensor>& home = piece.stretch.state;
    if (!offloaded_ || home.empty()) {
      piece.update(piece.stretch, own);
      continue;
    }
    Slot& slot = slots[turn++ % slots.size()];
    Stretch staged = piece.stretch;
    staged.state = slot.ViewsLike(home);
    slot.Use(uploads_, [&] { Copy(home, staged.state); });
    slot.Use(arithmetic, [&] { piece.update(staged, own); });
    slot.Use(downloads_, [&] { Copy(staged.state, home); });
  }
  if (downloads_) downloads_->synchronize();
}

}  // namespace hone
