#include "common/kernels/cpu/delta_token.h"

#include <algorithm>

#include "common/kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/kernels/cpu/delta_token.cc"
#include "hwy/foreach_target.h"
// After foreach_target.h, which it needs.
#include "common/kernels/cpu/row-inl.h"

HWY_BEFORE_NAMESPACE();
namespace hone::cpu::HWY_NAMESPACE {

void SiluRow(int64_t n, float* x) {
  ForEach(n, [&](auto at) HWY_ATTR { at.Store(hn::Mul(at.Load(x), Sigmoid(at.Load(x))), x); });
}

// The first sweep brings the state into the cache for the second.
void AdvanceDeltaHead(const DeltaToken& token, const float* from, float* to, float* out) {
  const int64_t n = token.value_dim;
  float* error = token.v;
  for (int64_t i = 0; i < token.key_dim; ++i) {
    const V key = All(token.decay * token.k[i]);
    const float* row = from + i * n;
    ForEach(n, [&](auto at)
                   HWY_ATTR { at.Store(hn::NegMulAdd(key, at.Load(row), at.Load(error)), error); });
  }
  std::fill_n(out, n, 0.0F);
  const V decay = All(token.decay);
  for (int64_t i = 0; i < token.key_dim; ++i, from += n, to += n) {
    const V key = All(token.beta * token.k[i]);
    const V query = All(token.q[i]);
    ForEach(n, [&](auto at) HWY_ATTR {
      const V next = hn::MulAdd(key, at.Load(error), hn::Mul(decay, at.Load(from)));
      at.Store(next, to);
      at.Store(hn::MulAdd(query, next, at.Load(out)), out);
    });
  }
}

}  // namespace hone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hone::cpu {

HWY_EXPORT(SiluRow);
HWY_EXPORT(AdvanceDeltaHead);

void SiluRow(int64_t n, float* x) { HWY_DYNAMIC_DISPATCH(SiluRow)(n, x); }

void AdvanceDeltaHead(const DeltaToken& token, const float* from, float* to, float* out) {
  HWY_DYNAMIC_DISPATCH(AdvanceDeltaHead)(token, from, to, out);
}

}  // namespace hone::cpu
#endif
