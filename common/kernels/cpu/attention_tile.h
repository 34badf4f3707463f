// One tile of one head's attention: a few queries against a few keys, on the calling thread.
#pragma once

#include <cstdint>

namespace hone::cpu {

inline constexpr int64_t kTileQueries = 96;
inline constexpr int64_t kTileKeys = 128;

// Vectors of one head, `stride` floats apart.
struct HeadRows {
  float* data = nullptr;
  int64_t stride = 0;

  HeadRows From(int64_t row) const { return {data + row * stride, stride}; }
};

struct AttentionTile {
  HeadRows q, k, v;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t dim = 0;
  // Query i sees the keys up to i + reach, and always at least one.
  int64_t reach = kTileKeys;
};

// A query's softmax over the tiles so far.
struct RunningSoftmax {
  float max = 0;
  float sum = 0;  // 0 before the first tile
};

// Adds the tile to each query's unnormalised output, which starts as zeros.
void AttendTile(const AttentionTile& tile, RunningSoftmax* softmax, HeadRows out);

// Normalises one query's output, and returns its log-sum-exp.
float FinishQuery(RunningSoftmax softmax, int64_t dim, float* out);

struct TileGradients {
  HeadRows out;                 // given
  const float* lse = nullptr;   // [queries]
  const float* mean = nullptr;  // [queries]: the output dotted with its gradient
  HeadRows q, k, v;             // added to
};

void AttendTileBackward(const AttentionTile& tile, const TileGradients& grad);

}  // namespace hone::cpu
