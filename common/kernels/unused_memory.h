// Gives back what the allocators have kept, so that it counts as free again.
#pragma once

namespace hone {

// Of the host, and of the GPU if one is in use.
void ReturnUnusedMemory();

}  // namespace hone
