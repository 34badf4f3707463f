#include "common/kernels/unused_memory.h"

#include <malloc.h>

#ifdef HONE_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#endif

namespace hone {

void ReturnUnusedMemory() {
  malloc_trim(0);
#ifdef HONE_CUDA
  if (c10::cuda::CUDACachingAllocator::get()->initialized()) {
    c10::cuda::CUDACachingAllocator::emptyCache();
  }
#endif
}

}  // namespace hone
