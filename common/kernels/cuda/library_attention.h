// Span attention on the kernels that LibTorch ships.
#pragma once

#include "common/kernels/reference/span_attention.h"

namespace hone::gpu {

// FlashAttention-2, on all spans at once.
const SpanAttention& FlashSpans();
// cuDNN, a span at a time. It builds a plan for each pair of lengths that it has not met.
const SpanAttention& CudnnSpans();

}  // namespace hone::gpu
