#include "common/kernels/cpu/nf4_codes.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "common/kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/kernels/cpu/nf4_codes.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// After foreach_target.h, which it needs.
#include "common/kernels/cpu/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace hone::cpu::HWY_NAMESPACE {

using Words = hn::RebindToUnsigned<D>;

// A byte's first code is in its high half.
constexpr int ShiftOf(int64_t code) { return 4 * static_cast<int>(code % kCodesPerWord ^ 1); }

// The level that each lane's low four bits name.
template <int64_t kFirst = 0, int64_t kCount = 16>
HWY_INLINE hn::Vec<D> LevelsOf(hn::Vec<Words> codes) {
  const D d;
  if constexpr (kCount == kLanes) {
    // x86 ignores the higher bits of an index.
    if constexpr (!HWY_ARCH_X86 || HWY_TARGET > HWY_AVX2) {
      codes = hn::And(codes, hn::Set(Words(), kLanes - 1));
    }
    return hn::TableLookupLanes(hn::LoadU(d, &kNf4Levels[kFirst]), hn::IndicesFromVec(d, codes));
  } else {
    constexpr int64_t kHalf = kCount / 2;
    const auto upper = hn::RebindMask(d, hn::TestBit(codes, hn::Set(Words(), kHalf)));
    return hn::IfThenElse(upper, LevelsOf<kFirst + kHalf, kHalf>(codes),
                          LevelsOf<kFirst, kHalf>(codes));
  }
}

// Of the block that holds that weight of the flattened module.
HWY_INLINE float ScaleAt(const Nf4View& w, int64_t weight) {
  const int64_t block = weight >> w.block_bits;
  if (w.nested_levels == nullptr) return static_cast<const float*>(w.scales)[block];
  const float level = w.nested_levels[static_cast<const uint8_t*>(w.scales)[block]];
  return level * w.nested_scales[block >> w.nested_bits] + w.offset;
}

// Each lane is a row of W. Only the words are transposed, which are an eighth of the values.
void FillFromColumns(const Nf4View& view, const PanelPart& part, float* HWY_RESTRICT panel) {
  const D d;
  const Nf4View w = view;
  const int64_t first = part.first_column * w.columns + part.k0;
  const int64_t row_words = w.columns / kCodesPerWord;
  HWY_ALIGN float words[kMaxDepth / kCodesPerWord * kWidth];
  if (part.columns < kWidth) std::ranges::fill(words, 0);
  TransposeInto(reinterpret_cast<const float*>(w.codes + first / 2), row_words,
                part.depth / kCodesPerWord, part.columns, words);

  // The next panel's codes come while this one's are decoded.
  const uint8_t* ahead =
      w.codes + ((part.first_column + kWidth) * w.columns + part.k0 * kWidth) / 2;
  const int64_t run = std::gcd(w.columns, int64_t{1} << w.block_bits);
  HWY_ALIGN float scales[kWidth] = {};
  for (int64_t k = 0; k < part.depth; k += kCodesPerWord) {
    if (k == 0 || ((part.k0 + k) & (run - 1)) == 0) {
      for (int64_t j = 0; j < part.columns; ++j) scales[j] = ScaleAt(w, first + j * w.columns + k);
    }
    for (int64_t lane = 0; lane < kWidth; lane += kLanes) {
      __builtin_prefetch(ahead + (k * kWidth + lane * kCodesPerWord) / 2);
      const auto word =
          hn::BitCast(Words(), hn::Load(d, words + k / kCodesPerWord * kWidth + lane));
      const auto scale = hn::Load(d, scales + lane);
#pragma GCC unroll 8
      for (int64_t i = 0; i < kCodesPerWord; ++i) {
        const auto levels = LevelsOf(hn::ShiftRightSame(word, ShiftOf(i)));
        hn::Store(hn::Mul(levels, scale), d, panel + (k + i) * kWidth + lane);
      }
    }
  }
}

// Each lane is a column of W.
void FillFromRows(const Nf4View& view, const PanelPart& part, float* HWY_RESTRICT panel) {
  const Nf4View w = view;
  const hn::CappedTag<float, kCodesPerWord> d;
  const hn::RebindToUnsigned<decltype(d)> narrow;
  HWY_ALIGN uint32_t shifts[kCodesPerWord];
  for (int64_t i = 0; i < kCodesPerWord; ++i) shifts[i] = ShiftOf(i);
  for (int64_t k = 0; k < part.depth; ++k) {
    const int64_t first = (part.k0 + k) * w.columns + part.first_column;
    __builtin_prefetch(w.codes + (first + 16 * w.columns) / 2);
    for (int64_t j = 0; j < part.columns; j += kCodesPerWord) {
      uint32_t word = 0;
      std::memcpy(&word, w.codes + (first + j) / 2, sizeof(word));
      const auto scale = hn::Set(d, ScaleAt(w, first + j));
      for (int64_t i = 0; i < kCodesPerWord; i += hn::MaxLanes(d)) {
        const auto codes = hn::Shr(hn::Set(narrow, word), hn::Load(narrow, shifts + i));
        const auto levels = hn::ResizeBitCast(d, LevelsOf(hn::ResizeBitCast(Words(), codes)));
        hn::Store(hn::Mul(levels, scale), d, panel + k * kWidth + j + i);
      }
    }
  }
}

// The number of midpoints between levels that lie below each value.
HWY_INLINE hn::Vec<Words> Nearest(hn::Vec<D> values) {
  const D d;
  auto codes = hn::Zero(Words());
#pragma GCC unroll 15
  for (size_t i = 1; i < kNf4Levels.size(); ++i) {
    const auto above = hn::Gt(values, hn::Set(d, (kNf4Levels[i - 1] + kNf4Levels[i]) / 2));
    codes = hn::IfThenElse(hn::RebindMask(Words(), above), hn::Set(Words(), i), codes);
  }
  return codes;
}

void Encode(const float* values, int64_t blocks, uint8_t* codes, float* scales) {
  const D d;
  const hn::Rebind<uint8_t, D> bytes;
  for (int64_t block = 0; block < blocks; ++block, values += kNf4Block) {
    auto largest = hn::Zero(d);
    for (int64_t i = 0; i < kNf4Block; i += kLanes) {
      largest = hn::Max(largest, hn::Abs(hn::LoadU(d, values + i)));
    }
    scales[block] = hn::ReduceMax(d, largest);
    const auto inverse = hn::Set(d, 1 / std::max(scales[block], kNf4LeastScale));
    for (int64_t i = 0; i < kNf4Block; i += 2 * kLanes, codes += kLanes) {
      hn::Vec<D> even;
      hn::Vec<D> odd;
      hn::LoadInterleaved2(d, values + i, even, odd);
      const auto pairs =
          hn::Or(hn::ShiftLeft<4>(Nearest(hn::Mul(even, inverse))), Nearest(hn::Mul(odd, inverse)));
      hn::StoreU(hn::TruncateTo(bytes, pairs), bytes, codes);
    }
  }
}

}  // namespace hone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hone::cpu {
namespace {

HWY_EXPORT(Encode);
HWY_EXPORT(FillFromColumns);
HWY_EXPORT(FillFromRows);

}  // namespace

void EncodeNf4(const float* values, int64_t blocks, uint8_t* codes, float* scales) {
  HWY_DYNAMIC_DISPATCH(Encode)(values, blocks, codes, scales);
}

void Nf4Panels::Fill(const PanelPart& part, float* panel) const {
  transposed_ ? HWY_DYNAMIC_DISPATCH(FillFromColumns)(weight_, part, panel)
              : HWY_DYNAMIC_DISPATCH(FillFromRows)(weight_, part, panel);
}

}  // namespace hone::cpu
#endif
