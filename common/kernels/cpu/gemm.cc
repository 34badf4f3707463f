#include "common/kernels/cpu/gemm.h"

#include <omp.h>

#include <algorithm>
#include <cstring>

#include "common/kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/kernels/cpu/gemm.cc"
#include "hwy/aligned_allocator.h"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// After foreach_target.h, which it needs.
#include "common/kernels/cpu/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace hone::cpu::HWY_NAMESPACE {

// A tile's sums, two vectors of B and one of A fill the registers.
constexpr int kTileRows = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 6 : 12;
// A block of B stays in L2 beside the next one.
constexpr int64_t kBlockFloats = 56 * 1024;
// With fewer rows than this, reading B from memory is what takes the time.
constexpr int64_t kFewRows = 48;
// The hardware fetches ahead within each page that is being read, so several at once come faster.
constexpr int kStreams = 4;

struct Tile {
  Strided a;
  const float* panel;
  int64_t depth;
  float* c;
  int64_t c_stride;
  int64_t columns;
  float scale;
  bool accumulate;
  // The arithmetic hides the fetch of the next block: each step asks for a few more of its bytes.
  const char* ahead;
  int64_t ahead_step;
};

HWY_INLINE void StoreSum(const Tile& tile, hn::Vec<D> sum, float* c, int64_t count) {
  const D d;
  const auto scale = hn::Set(d, tile.scale);
  if (HWY_LIKELY(count >= kLanes)) {
    hn::StoreU(hn::MulAdd(sum, scale, tile.accumulate ? hn::LoadU(d, c) : hn::Zero(d)), d, c);
  } else if (count > 0) {
    const auto old = tile.accumulate ? hn::LoadN(d, c, count) : hn::Zero(d);
    hn::StoreN(hn::MulAdd(sum, scale, old), d, c, count);
  }
}

template <int kRows>
HWY_NOINLINE void MultiplyTile(const Tile& tile) {
  const D d;
  hn::Vec<D> sums[kRows][2];
#pragma GCC unroll 12
  for (int row = 0; row < kRows; ++row) {
    sums[row][0] = sums[row][1] = hn::Zero(d);
    __builtin_prefetch(tile.c + row * tile.c_stride, /*rw=*/1);
  }
  const float* a = tile.a.data;
  const float* b = tile.panel;
  const auto step = [&]() HWY_ATTR __attribute__((always_inline)) {
    const auto left = hn::LoadU(d, b);
    const auto right = hn::LoadU(d, b + kLanes);
#pragma GCC unroll 12
    for (int row = 0; row < kRows; ++row) {
      const auto value = hn::Set(d, a[row * tile.a.row_stride]);
      sums[row][0] = hn::MulAdd(value, left, sums[row][0]);
      sums[row][1] = hn::MulAdd(value, right, sums[row][1]);
    }
    a += tile.a.column_stride;
    b += kWidth;
  };
  const int64_t rounds = tile.depth / kStreams;
  const int64_t stream_gap = rounds * tile.ahead_step;
  const char* ahead = tile.ahead;
  for (int64_t round = 0; round < rounds; ++round, ahead += tile.ahead_step) {
#pragma GCC unroll 4
    for (int stream = 0; stream < kStreams; ++stream) {
      __builtin_prefetch(ahead + stream * stream_gap, /*rw=*/0, /*locality=*/2);
      step();
    }
  }
  for (int64_t k = rounds * kStreams; k < tile.depth; ++k) step();
#pragma GCC unroll 12
  for (int row = 0; row < kRows; ++row) {
    float* c = tile.c + row * tile.c_stride;
    StoreSum(tile, sums[row][0], c, tile.columns);
    StoreSum(tile, sums[row][1], c + kLanes, tile.columns - kLanes);
  }
}

template <int kRows = kTileRows>
HWY_INLINE void MultiplyRows(int64_t rows, const Tile& tile) {
  if (rows == kRows) return MultiplyTile<kRows>(tile);
  if constexpr (kRows > 1) MultiplyRows<kRows - 1>(rows, tile);
}

// Rows [k0, k0 + depth) of B's panels [first, last).
struct Block {
  int64_t first;
  int64_t last;
  int64_t k0;
  int64_t depth;
};

void PackBlock(const Product& p, const Block& block, float* out) {
  const int64_t panel_floats = block.depth * kWidth;
  const int64_t j0 = block.first * kWidth;
  const int64_t j1 = std::min(p.n, block.last * kWidth);
  if (j1 % kWidth != 0) std::fill_n(out + (j1 - j0) / kWidth * panel_floats, panel_floats, 0.0F);
  const auto panel = [&](int64_t j) { return out + (j - j0) / kWidth * panel_floats; };

  if (p.b_packing == Packing::kSource) {
    for (int64_t j = j0; j < j1; j += kWidth) {
      p.b_source->Fill({block.k0, block.depth, j, std::min(kWidth, j1 - j)}, panel(j));
    }
  } else if (p.b_packing == Packing::kTransposedPanels) {
    for (int64_t k = 0; k < block.depth; k += kWidth) {
      for (int64_t j = j0; j < j1; j += kWidth) {
        const float* source = p.b.data + (block.k0 + k) * p.n + j * kWidth;
        // The stretches are too short and far apart for the hardware to see them coming.
        for (int64_t i = 0; i < kWidth * kWidth; i += 16) {
          __builtin_prefetch(source + kWidth * p.n + i);
        }
        TransposeInto(source, kWidth, std::min(kWidth, block.depth - k), std::min(kWidth, j1 - j),
                      panel(j) + k * kWidth);
      }
    }
  } else if (p.b.column_stride == 1) {
    for (int64_t k = 0; k < block.depth; ++k) {
      const float* row = p.b.data + (block.k0 + k) * p.b.row_stride;
      int64_t j = j0;
      for (; j + kWidth <= j1; j += kWidth) {
        __builtin_prefetch(row + 8 * p.b.row_stride + j);
        hn::StoreU(hn::LoadU(D(), row + j), D(), panel(j) + k * kWidth);
        hn::StoreU(hn::LoadU(D(), row + j + kLanes), D(), panel(j) + k * kWidth + kLanes);
      }
      if (j < j1) std::copy(row + j, row + j1, panel(j) + k * kWidth);
    }
  } else {
    for (int64_t j = j0; j < j1; j += kWidth) {
      TransposeInto(p.b.data + j * p.b.column_stride + block.k0, p.b.column_stride, block.depth,
                    std::min(kWidth, j1 - j), panel(j));
    }
  }
}

void MultiplyBlock(const Product& p, const Block& block, int64_t row0, int64_t row1) {
  const float* panels = p.b.data + (block.first * p.k + block.k0) * kWidth;
  int64_t panel_stride = p.k * kWidth;
  // How far on in the prepacked B the next block lies.
  int64_t next = block.k0 + block.depth < p.k
                     ? block.depth * kWidth
                     : (block.last - block.first) * panel_stride - block.k0 * kWidth;
  if (p.b_packing != Packing::kPanels) {
    thread_local const auto scratch = hwy::AllocateAligned<float>(kBlockFloats);
    PackBlock(p, block, scratch.get());
    panels = scratch.get();
    panel_stride = block.depth * kWidth;
    next = 0;
  }
  // Tiles of nearly equal height: a short last one could not keep the multipliers busy.
  const int64_t tiles = hwy::DivCeil(row1 - row0, kTileRows);
  const int64_t panel_bytes = block.depth * kWidth * sizeof(float);
  Tile tile = {.a = p.a,
               .depth = block.depth,
               .c_stride = p.c_stride,
               .scale = p.scale,
               .accumulate = p.accumulate || block.k0 > 0,
               .ahead_step = next == 0 ? 0 : hwy::DivCeil(kWidth * int64_t{sizeof(float)}, tiles)};
  for (int64_t t = 0, row = row0; t < tiles; ++t) {
    const int64_t rows = (row1 - row) / (tiles - t);
    tile.a.data = p.a.data + row * p.a.row_stride + block.k0 * p.a.column_stride;
    for (int64_t panel = block.first; panel < block.last; ++panel) {
      tile.panel = panels + (panel - block.first) * panel_stride;
      tile.c = p.c + row * p.c_stride + panel * kWidth;
      tile.columns = p.n - panel * kWidth;
      tile.ahead = reinterpret_cast<const char*>(tile.panel + next) + t * panel_bytes / tiles;
      MultiplyRows(rows, tile);
    }
    row += rows;
  }
}

// Rows [row0, row1) and panels [first, last) of C.
void MultiplyPart(const Product& p, int64_t row0, int64_t row1, int64_t first, int64_t last) {
  if (row0 == row1 || first == last) return;
  const int64_t depth = hwy::RoundUpTo(hwy::DivCeil(p.k, hwy::DivCeil(p.k, kMaxDepth)), kWidth);
  const bool in_order = p.b_packing == Packing::kPanels || p.b_packing == Packing::kSource;
  const bool streaming = in_order && row1 - row0 < kFewRows;
  const int64_t most = (streaming ? kMaxDepth * kWidth : kBlockFloats) / (depth * kWidth);
  const int64_t panels = hwy::DivCeil(last - first, hwy::DivCeil(last - first, most));
  for (int64_t panel = first; panel < last; panel += panels) {
    for (int64_t k0 = 0; k0 < p.k; k0 += depth) {
      const Block block = {panel, std::min(last, panel + panels), k0, std::min(depth, p.k - k0)};
      MultiplyBlock(p, block, row0, row1);
    }
  }
}

void PackPanel(const Product& p, int64_t panel, float* out) {
  PackBlock(p, {panel, panel + 1, 0, p.k}, out);
}

int64_t Width() { return kWidth; }

}  // namespace hone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hone::cpu {
namespace {

HWY_EXPORT(MultiplyPart);
HWY_EXPORT(PackPanel);
HWY_EXPORT(Width);

// Waking the other threads costs about as much as this many multiply-adds.
constexpr int64_t kSerialWork = 100'000;
// Fetching a panel costs about as much as multiplying it by this many rows.
constexpr int64_t kPanelOverheadRows = 16;

// Threads form a grid over C. Returns its width, chosen so that the busiest has the least to do.
int64_t GridColumns(int64_t threads, int64_t rows, int64_t panels) {
  const auto cost = [&](int64_t columns) {
    return hwy::DivCeil(panels, columns) *
           (hwy::DivCeil(rows, threads / columns) + kPanelOverheadRows);
  };
  int64_t best = 1;
  for (int64_t columns = 2; columns <= threads; ++columns) {
    if (threads % columns == 0 && cost(columns) <= cost(best)) best = columns;
  }
  return best;
}

}  // namespace

int64_t PanelWidth() { return HWY_DYNAMIC_DISPATCH(Width)(); }

void PackPanels(Strided b, int64_t k, int64_t n, float* panels) {
  const Product product = {.n = n, .k = k, .b = b};
  const int64_t width = PanelWidth();
  const int64_t count = hwy::DivCeil(n, width);
#pragma omp parallel for if (k * n > kSerialWork)
  for (int64_t panel = 0; panel < count; ++panel) {
    HWY_DYNAMIC_DISPATCH(PackPanel)(product, panel, panels + panel * k * width);
  }
}

void SerialGemm(const Product& product) {
  const int64_t panels = hwy::DivCeil(product.n, PanelWidth());
  HWY_DYNAMIC_DISPATCH(MultiplyPart)(product, 0, product.m, 0, panels);
}

void Gemm(const Product& product) {
  if (product.m * product.n * product.k < kSerialWork) return SerialGemm(product);
  const int64_t panels = hwy::DivCeil(product.n, PanelWidth());
#pragma omp parallel
  {
    const int64_t columns = GridColumns(omp_get_num_threads(), product.m, panels);
    const int64_t rows = omp_get_num_threads() / columns;
    const int64_t row = omp_get_thread_num() / columns;
    const int64_t column = omp_get_thread_num() % columns;
    HWY_DYNAMIC_DISPATCH(MultiplyPart)(product, product.m * row / rows,
                                       product.m * (row + 1) / rows, panels * column / columns,
                                       panels * (column + 1) / columns);
  }
}

}  // namespace hone::cpu
#endif
