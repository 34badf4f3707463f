// What this process may use of the machine.
#pragma once

#include <cstdint>

namespace hone {

int UsableCores();

// Without swapping.
int64_t AvailableMemoryBytes();

}  // namespace hone
