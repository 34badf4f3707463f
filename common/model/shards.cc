#include "common/model/shards.h"

#include <algorithm>

#include "common/kernels/host_memory.h"
#include "common/kernels/layouts.h"

namespace hone {

void LendMemory(const Tensor& hollow, void* memory) {
  hollow.storage().set_data_ptr_noswap(c10::DataPtr(memory, hollow.device()));
}

Tensor HollowTensor(int64_t size, const at::TensorOptions& options) {
  Tensor tensor = at::empty({size}, options);
  LendMemory(tensor, nullptr);
  return tensor;
}

int64_t Shards::PartOf(int64_t size) const {
  return RoundUp(CeilDiv<int64_t>(size, count), kShardAlignment);
}

Tensor Shards::NewPart(int64_t size, at::ScalarType type, at::Device device) const {
  return on_host ? HostMemory(size, type, device).zero_()
                 : at::zeros({size}, at::device(device).dtype(type));
}

void Shards::Divide(std::span<const Tensor> tensors, int64_t layer) {
  if (tensors.empty()) return;
  Shard shard = {.layer = layer};
  int64_t size = 0;
  for (const Tensor& tensor : tensors) {
    const Tensor bytes = at::empty({0}, tensor.options().dtype(at::kByte)).set_(tensor.storage());
    shard.storages.push_back({bytes, size});
    size += RoundUp(bytes.numel(), kShardAlignment);
  }
  shard.part = NewPart(PartOf(size), at::kByte, tensors.front().device());
  const int64_t first = index * shard.part.numel();
  for (const auto& [bytes, offset] : shard.storages) {
    const int64_t begin = std::max(offset, first);
    const int64_t end = std::min(offset + bytes.numel(), first + shard.part.numel());
    if (begin < end) {
      shard.part.slice(0, begin - first, end - first)
          .copy_(bytes.slice(0, begin - offset, end - offset));
    }
    LendMemory(bytes, nullptr);
  }
  loaded.push_back(std::move(shard));
}

}  // namespace hone
