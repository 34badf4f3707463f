#include "common/kernels/host_memory.h"

#ifdef HONE_CUDA
#include <c10/cuda/CUDAException.h>
#endif

namespace hone {

// LibTorch's own pinned memory comes in powers of two, which could double a large state.
at::Tensor HostMemory(int64_t size, at::ScalarType type, [[maybe_unused]] at::Device device) {
#ifdef HONE_CUDA
  if (device.is_cuda() && size > 0) {
    void* data = nullptr;
    C10_CUDA_CHECK(cudaMallocHost(&data, size * c10::elementSize(type)));
    return at::from_blob(data, {size}, [](void* memory) { cudaFreeHost(memory); }, at::dtype(type));
  }
#endif
  return at::empty({size}, type);
}

}  // namespace hone
