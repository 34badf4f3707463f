#include "services/trainer/checkpoint/host_copy.h"

#include <sys/mman.h>

#include "common/base/files.h"
#include "common/base/progress.h"
#include "common/kernels/backend.h"
#include "common/kernels/layouts.h"

namespace hone {
namespace {

constexpr int64_t kAlignment = 64;

// Containers have their own names, but share this along with the memory.
int64_t MachineId() {
  return static_cast<int64_t>(
      std::hash<std::string>()(ReadFile("/proc/sys/kernel/random/boot_id").value_or("")));
}

int64_t SumOnThisMachine(int64_t bytes, Communicator& ranks) {
  const int64_t machine = MachineId();
  const Tensor own = at::tensor({machine, bytes}, at::kLong);
  const Tensor all = at::empty({2 * ranks.size()}, at::kLong);
  ranks.AllGather(all, own).Await();
  const int64_t* pairs = all.const_data_ptr<int64_t>();
  int64_t sum = 0;
  for (int i = 0; i < all.numel(); i += 2) sum += pairs[i] == machine ? pairs[i + 1] : 0;
  return sum;
}

}  // namespace

int64_t HostCopy::RoomFor(int64_t tensor_bytes) { return RoundUp(tensor_bytes, kAlignment); }

std::optional<HostCopy> HostCopy::Reserve(int64_t bytes, Communicator& ranks) {
  const int64_t free = Backend().FreeBytes();  // before any rank has taken its share
  if (SumOnThisMachine(bytes, ranks) > free / 2 || bytes == 0) return std::nullopt;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return std::nullopt;
  madvise(memory, bytes, MADV_HUGEPAGE);
  HostCopy copy;
  copy.memory_ =
      at::from_blob(memory, {bytes}, [bytes](void* mapped) { munmap(mapped, bytes); }, at::kByte);
  return copy;
}

Tensor HostCopy::Keep(const Tensor& tensor) {
  const auto bytes = static_cast<int64_t>(tensor.nbytes());
  const Tensor copy =
      memory_.narrow(0, used_, bytes).view(tensor.scalar_type()).view(tensor.sizes()).copy_(tensor);
  used_ += RoomFor(bytes);
  NoteProgress();
  return copy;
}

}  // namespace hone
