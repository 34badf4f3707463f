// Where a worker computes: its device, its type, and the kernels for the two.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/kernels/kernel_options.h"
#include "common/kernels/kernels.h"

namespace hone {

struct Backend {
  at::Device device = at::kCPU;
  at::ScalarType dtype = at::kFloat;
  const Kernels* kernels = nullptr;

  at::TensorOptions options() const { return at::TensorOptions(device).dtype(dtype); }
  int64_t value_bytes() const { return static_cast<int64_t>(c10::elementSize(dtype)); }

  std::string Describe() const;
  int64_t FreeBytes() const;
  // These two are known for a GPU only.
  std::optional<int64_t> PeakBytes() const;
  std::optional<double> PeakFlops() const;
};

// What is not given is chosen: a GPU if there is one, bf16 on a GPU and fp32 on a CPU.
absl::StatusOr<Backend> ChooseBackend(std::optional<at::DeviceType> device,
                                      std::optional<at::ScalarType> dtype,
                                      const KernelOptions& options = {});

// Sets up memory and threads for tensor work. Call it first in `main`.
void PrepareProcessForTensors();

}  // namespace hone
