// Large, lasting buffers in the host's memory.
#pragma once

#include <ATen/ATen.h>

namespace hone {

// Flat, and not initialized. `device` can copy to and from it while the host goes on.
at::Tensor HostMemory(int64_t size, at::ScalarType type, at::Device device);

}  // namespace hone
