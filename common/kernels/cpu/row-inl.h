// What the Highway files that pass over rows share. It is read once for each target.
#if defined(HONE_ROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HONE_ROW_INL_H
#undef HONE_ROW_INL_H
#else
#define HONE_ROW_INL_H
#endif

#include <cstdint>

#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace hone::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
inline constexpr int64_t kLanes = hn::MaxLanes(D());

// One vector's place in a row. The last may be partial, and reads zeros past the end.
template <bool kWhole>
struct Place {
  int64_t offset;
  int64_t count;

  HWY_INLINE V Load(const float* row) const {
    return kWhole ? hn::LoadU(D(), row + offset) : hn::LoadN(D(), row + offset, count);
  }
  HWY_INLINE void Store(V value, float* row) const {
    kWhole ? hn::StoreU(value, D(), row + offset) : hn::StoreN(value, D(), row + offset, count);
  }
  HWY_INLINE V Keep(V value, V otherwise) const {
    return kWhole ? value : hn::IfThenElse(hn::FirstN(D(), count), value, otherwise);
  }
};

template <typename Body>
HWY_INLINE HWY_FLATTEN void ForEach(int64_t n, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= n; i += kLanes) body(Place<true>{i, kLanes});
  if (i < n) body(Place<false>{i, n - i});
}

HWY_INLINE V All(float value) { return hn::Set(D(), value); }

// Far below the largest term it gives 0, which keeps slow denormals out of later products.
HWY_INLINE V ExpOrZero(V x) {
  return hn::IfThenZeroElse(hn::Lt(x, All(-60)), hn::Exp(D(), hn::Max(All(-60), x)));
}

HWY_INLINE V Sigmoid(V x) {
  const V bounded = hn::Clamp(hn::Neg(x), All(-60), All(60));
  return hn::Div(All(1), hn::Add(All(1), hn::Exp(D(), bounded)));
}

}  // namespace hone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
