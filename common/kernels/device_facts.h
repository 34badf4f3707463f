// What a run's plan and its proof need to know of a device.
#pragma once

#include <string>

#include "common/kernels/backend.h"

namespace hone {

struct DeviceFacts {
  std::string name;
  int64_t total_bytes = 0;
  bool supports_bfloat16 = false;
  std::string cuda_version;  // empty on a CPU
};

DeviceFacts FactsOf(const Backend& backend);

}  // namespace hone
