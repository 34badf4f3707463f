// Where tensors on the CPU get their memory.
#pragma once

namespace hone {

// LibTorch asks for aligned blocks, and before 2.38 glibc cannot put one in the place that another
// of its size has left. Each chunk of logits then takes new memory, as if there were no chunks.
// This asks for plain blocks, and aligns them itself.
void UseHeapAllocator();

}  // namespace hone
