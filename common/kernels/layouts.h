// Which tokens attend to which, as plain data that schedulers and packers can build.
#pragma once

#include <cstdint>
#include <vector>

namespace hone {

// Rows [begin, end) attend causally to themselves. Rows [end, subtree_end) are their descendants,
// which attend to all of them. Segments are never empty, and are listed in row order.
struct PackedSegment {
  int32_t begin = 0;
  int32_t end = 0;
  int32_t subtree_end = 0;
  int32_t depth = 0;
};

inline constexpr int32_t kPageTokens = 16;

// How many tokens of Gated DeltaNet are solved together. Any number gives the same result.
constexpr int32_t DeltaChunkTokens(bool gpu) { return gpu ? 64 : 32; }

template <typename T>
constexpr T CeilDiv(T count, T size) {
  return (count + size - 1) / size;
}

constexpr int64_t RoundUp(int64_t count, int64_t size) { return CeilDiv(count, size) * size; }

constexpr int32_t PagesFor(int32_t tokens) { return CeilDiv(tokens, kPageTokens); }

// Consecutive tokens in the KV cache.
struct PagedTokens {
  std::vector<int32_t> pages;
  int32_t length = 0;
  int32_t state = -1;  // in a model with recurrent layers: the slot of their state after them

  int64_t Slot(int32_t token) const {
    return int64_t{pages[token / kPageTokens]} * kPageTokens + token % kPageTokens;
  }
};

// Each sequence is one row of a decode step. It attends to the prompt and to its own tokens, the
// last of which is the one being decoded.
struct PagedGroup {
  PagedTokens prompt;
  std::vector<PagedTokens> sequences;
};

// The last `rows` tokens of `own` are new. Each attends to the prompt, and to `own` up to itself.
struct PagedExtension {
  PagedTokens prompt;
  PagedTokens own;
  int32_t rows = 0;
};

// A draw from the `top_k` likeliest tokens, and of those from the fewest that have `top_p` of their
// probability. They are lined up likeliest first, and by id where equal.
struct NarrowDraw {
  int64_t row = 0;
  float temperature = 1;  // above 0
  float uniform = 0;
  float top_p = 1;
  int32_t top_k = 0;  // 0 is all
};

}  // namespace hone
