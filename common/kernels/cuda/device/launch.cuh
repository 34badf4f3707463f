// Starts kernels. From Hopper on, one may be set up while the one before it is still running.
#pragma once

#include <cuda_runtime.h>

#include <type_traits>

namespace hone::gpu {

// Every kernel calls this before it writes to global memory, or reads what a kernel wrote.
__device__ inline void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The architecture that the kernel's code was written for, which may be older than the device.
template <auto kKernel>
int CompiledArchitecture() {
  static const int architecture = [] {
    cudaFuncAttributes attributes = {};
    cudaFuncGetAttributes(&attributes, kKernel);
    return attributes.ptxVersion;
  }();
  return architecture;
}

template <auto kKernel, int kSharedBytes = 0, typename... Arguments>
cudaError_t Launch(dim3 grid, dim3 block, cudaStream_t stream, const Arguments&... arguments) {
  if constexpr (kSharedBytes > 0) {
    static const cudaError_t raised =
        cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes);
    if (raised != cudaSuccess) return raised;
  }
  cudaLaunchAttribute early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {.gridDim = grid,
                                     .blockDim = block,
                                     .dynamicSmemBytes = kSharedBytes,
                                     .stream = stream,
                                     .attrs = &early,
                                     .numAttrs = CompiledArchitecture<kKernel>() >= 90 ? 1U : 0U};
  return cudaLaunchKernelEx(&config, kKernel, arguments...);
}

// Calls `launch` with the head size as a compile-time constant.
template <int kLargest = 256, typename Launcher>
cudaError_t WithHeadDim(int dim, const Launcher& launch) {
  if (dim == kLargest) return launch(std::integral_constant<int, kLargest>());
  if constexpr (kLargest > 64) return WithHeadDim<kLargest / 2>(dim, launch);
  return cudaErrorInvalidValue;
}

}  // namespace hone::gpu
