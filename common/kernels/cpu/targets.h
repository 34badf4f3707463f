// The instruction sets that the Highway files are compiled for. Include it before Highway.
#pragma once

// That leaves AVX-512, AVX2 and the baseline on x86, and NEON on Arm. The rest add nothing to fp32
// arithmetic, or have vectors of no fixed size.
#define HWY_DISABLED_TARGETS                                                                       \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE | \
   HWY_NEON_BF16)
