// Telling that memory has run out, and whether all ranks know.
#pragma once

#include <c10/util/Exception.h>

#include <new>
#include <stdexcept>

#include "absl/strings/match.h"

namespace hone {

// Every rank throws it at the same point, with no operation under way, so all can try again.
class RanksOutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// LibTorch's allocator for a CPU throws a plain error.
inline bool IsOutOfMemory(const std::exception& error) {
  return dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
         dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
         absl::StrContains(error.what(), "DefaultCPUAllocator: can't allocate memory");
}

}  // namespace hone
