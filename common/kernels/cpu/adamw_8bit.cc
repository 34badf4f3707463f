#include "common/kernels/cpu/adamw_8bit.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/kernels/cpu/targets.h"
#include "hwy/cache_control.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/kernels/cpu/adamw_8bit.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace hone::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::RebindToSigned<decltype(kFloats)> kInts;
constexpr hn::Rebind<uint8_t, decltype(kFloats)> kBytes;
constexpr int kLanes = hn::MaxLanes(kFloats);
using V = hn::Vec<decltype(kFloats)>;

HWY_INLINE V All(float value) { return hn::Set(kFloats, value); }

template <bool kSigned>
HWY_INLINE V Decode(const MomentBlock& block, int at) {
  const MomentCode& code = block.code;
  const V byte = hn::ConvertTo(kFloats, hn::PromoteTo(kInts, hn::LoadU(kBytes, block.bytes + at)));
  const V signed_rank = kSigned ? hn::Sub(byte, All(static_cast<float>(code.zero)))
                                : hn::MulAdd(byte, All(0.5), All(0.5));
  const V rank = hn::Abs(signed_rank);
  const V power_of_two = hn::And(hn::Max(rank, All(1)), All(INFINITY));
  const auto decade = hn::ConvertTo(kInts, hn::GetExponent(power_of_two));
  const V level = hn::MulAdd(hn::Lookup8(kFloats, code.rises, decade), hn::Sub(rank, power_of_two),
                             hn::Lookup8(kFloats, code.starts, decade));
  const V size = hn::IfThenElseZero(hn::Ge(rank, All(1)), hn::Mul(level, All(block.absmax)));
  return kSigned ? hn::CopySignToAbs(size, signed_rank) : size;
}

template <bool kSigned>
HWY_INLINE void Encode(const float* values, V largest, const MomentBlock& block) {
  const MomentCode& code = block.code;
  uint8_t* HWY_RESTRICT bytes = block.bytes;
  block.absmax = hn::ReduceMax(kFloats, largest);
  const V inverse = All(1 / std::max(block.absmax, kLeastAbsmax));
  const V last_place = All(static_cast<float>(kMomentCodes - 2 - code.zero));
  for (int at = 0; at < kMomentBlock; at += kLanes) {
    const V x = hn::Mul(hn::Load(kFloats, values + at), inverse);
    const V size = hn::Abs(x);
    V place = last_place;
    HWY_UNROLL(16)
    for (const MomentCode::Line& line : code.lines) {
      place = hn::Min(place, hn::MulAdd(size, All(line.slope), All(line.offset)));
    }
    if constexpr (kSigned) {
      place = hn::Add(hn::CopySign(place, x), All(static_cast<float>(code.zero)));
    } else {
      place = hn::IfThenElseZero(hn::Gt(x, All(0)), hn::Max(place, All(1)));
    }
    place = hn::IfThenElse(hn::Gt(x, All(code.near_one)), All(kMomentCodes - 1), place);
    hn::StoreU(hn::DemoteTo(kBytes, hn::NearestInt(place)), kBytes, bytes + at);
  }
}

void AdamWBlock(const AdamWFactors& factors, float* HWY_RESTRICT weights, float* HWY_RESTRICT grad,
                const MomentBlock& first, const MomentBlock& second) {
  HWY_ALIGN float firsts[kMomentBlock];
  HWY_ALIGN float seconds[kMomentBlock];
  V largest_first = All(0);
  V largest_second = All(0);
  for (int at = 0; at < kMomentBlock; at += kLanes) {
    // Memory would otherwise stand idle while this block is encoded.
    hwy::Prefetch(weights + at + 2 * kMomentBlock);
    hwy::Prefetch(grad + at + 2 * kMomentBlock);
    const V g = hn::Mul(hn::LoadU(kFloats, grad + at), All(factors.grad_scale));
    V m = Decode</*kSigned=*/true>(first, at);
    V v = Decode</*kSigned=*/false>(second, at);
    m = hn::MulAdd(All(factors.first_rate), hn::Sub(g, m), m);
    v = hn::MulAdd(All(factors.second_rate), hn::MulSub(g, g, v), v);
    const V root = hn::MulAdd(hn::Sqrt(v), All(factors.second_correction), All(factors.epsilon));
    const V weight = hn::LoadU(kFloats, weights + at);
    const V change =
        hn::MulAdd(weight, All(factors.decay), hn::Div(hn::Mul(All(factors.step_size), m), root));
    hn::StoreU(hn::Sub(weight, change), kFloats, weights + at);
    hn::StoreU(All(0), kFloats, grad + at);
    hn::Store(m, kFloats, firsts + at);
    hn::Store(v, kFloats, seconds + at);
    largest_first = hn::Max(largest_first, hn::Abs(m));
    largest_second = hn::Max(largest_second, v);
  }
  Encode</*kSigned=*/true>(firsts, largest_first, first);
  Encode</*kSigned=*/false>(seconds, largest_second, second);
}

}  // namespace hone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hone::cpu {

MomentCode::MomentCode(std::span<const float, kMomentCodes> levels)
    : zero(static_cast<int>(std::ranges::find(levels, 0.0F) - levels.begin())),
      near_one(std::midpoint(levels[kMomentCodes - 2], 1.0F)) {
  const int bytes_per_rank = zero == 0 ? 2 : 1;
  for (int decade = 0, first = zero + 1; decade < 8; ++decade) {
    const int last = std::min(first + (bytes_per_rank << decade), kMomentCodes) - 1;
    starts[decade] = levels[first];
    rises[decade] = (levels[last] - levels[first]) * bytes_per_rank / std::max(last - first, 1);
    first = last + 1;
  }
  const auto gap = [&](int code) { return double{levels[code + 1]} - levels[code]; };
  Line* line = lines;
  for (int begin = zero, end = zero; begin < kMomentCodes - 2; begin = end) {
    while (end < kMomentCodes - 2 && gap(end) < 1.01 * gap(begin)) ++end;
    const double slope = (end - begin) / (double{levels[end]} - levels[begin]);
    *line++ = {static_cast<float>(slope), static_cast<float>(begin - zero - slope * levels[begin])};
  }
}

HWY_EXPORT(AdamWBlock);

void AdamWBlock(const AdamWFactors& factors, float* weights, float* grad, const MomentBlock& first,
                const MomentBlock& second) {
  HWY_DYNAMIC_DISPATCH(AdamWBlock)(factors, weights, grad, first, second);
}

}  // namespace hone::cpu
#endif
