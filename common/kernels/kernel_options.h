// The settings of a run that change which kernels it gets.
#pragma once

#include <compare>
#include <cstdint>

namespace hone {

enum class AttentionKind { kAuto, kFlash, kCudnn, kEager };

struct KernelOptions {
  bool fused = true;      // hone's own kernels on a GPU, and not only LibTorch's
  bool unproven = false;  // also those of them that have only been compiled, and never run on one
  AttentionKind attention = AttentionKind::kAuto;
  bool fp8 = false;
  int64_t adapter_rank = 0;  // what matrices and gradients keep room for

  auto operator<=>(const KernelOptions&) const = default;
};

}  // namespace hone
