// What the Highway files that fill the GEMM's panels share. It is read once for each target.
#if defined(HONE_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HONE_PANEL_INL_H
#undef HONE_PANEL_INL_H
#else
#define HONE_PANEL_INL_H
#endif

#include <cstdint>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace hone::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using D = hn::ScalableTag<float>;
inline constexpr int64_t kLanes = hn::MaxLanes(D());
inline constexpr int64_t kWidth = 2 * kLanes;

// panel[k][j] = source[j * stride + k].
inline void TransposeInto(const float* source, int64_t stride, int64_t depth, int64_t columns,
                          float* panel) {
  const hn::Full128<float> d;
  const int64_t even_depth = depth / 4 * 4;
  const int64_t even_columns = columns / 4 * 4;
  for (int64_t k = 0; k < even_depth; k += 4) {
    for (int64_t j = 0; j < even_columns; j += 4) {
      const float* in = source + j * stride + k;
      const auto r0 = hn::LoadU(d, in);
      const auto r1 = hn::LoadU(d, in + stride);
      const auto r2 = hn::LoadU(d, in + 2 * stride);
      const auto r3 = hn::LoadU(d, in + 3 * stride);
      const auto low02 = hn::InterleaveLower(d, r0, r2);
      const auto low13 = hn::InterleaveLower(d, r1, r3);
      const auto high02 = hn::InterleaveUpper(d, r0, r2);
      const auto high13 = hn::InterleaveUpper(d, r1, r3);
      float* out = panel + k * kWidth + j;
      hn::StoreU(hn::InterleaveLower(d, low02, low13), d, out);
      hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, out + kWidth);
      hn::StoreU(hn::InterleaveLower(d, high02, high13), d, out + 2 * kWidth);
      hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, out + 3 * kWidth);
    }
  }
  for (int64_t k = even_columns == columns ? even_depth : 0; k < depth; ++k) {
    for (int64_t j = k < even_depth ? even_columns : 0; j < columns; ++j) {
      panel[k * kWidth + j] = source[j * stride + k];
    }
  }
}

}  // namespace hone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
