// The settings of a run that change which kernels it gets.
#pragma once

#include <compare>
#include <cstdint>

namespace hone {

enum class AttentionKind { kAuto, kFlash, kCudnn, kEager };

struct KernelOptions {
  bool fused = true;  // hone's own kernels on a GPU, and not only LibTorch's
  AttentionKind attention = AttentionKind::kAuto;
  bool fp8 = false;
  int64_t adapter_rank = 0;  // what matrices and gradients keep room for

  auto operator<=>(const KernelOptions&) const = default;
};

}  // namespace hone
