#include "common/kernels/heap_allocator.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>

#include <cstdint>
#include <cstdlib>

namespace hone {
namespace {

// The byte before the data says how far back its block begins.
void Free(void* data) {
  if (auto* bytes = static_cast<uint8_t*>(data)) std::free(bytes - bytes[-1]);
}

class HeapAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    if (size == 0) return {nullptr, nullptr, &Free, c10::kCPU};
    auto* block = static_cast<uint8_t*>(std::malloc(size + c10::gAlignment));
    TORCH_CHECK_WITH(OutOfMemoryError, block != nullptr, "out of memory: cannot allocate ", size,
                     " bytes");
    const auto skipped = static_cast<uint8_t>(c10::gAlignment -
                                              reinterpret_cast<uintptr_t>(block) % c10::gAlignment);
    block[skipped - 1] = skipped;
    return {block + skipped, block + skipped, &Free, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &Free; }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
};

}  // namespace

void UseHeapAllocator() { c10::SetCPUAllocator(new HeapAllocator, /*priority=*/1); }

}  // namespace hone
