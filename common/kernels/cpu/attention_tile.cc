#include "common/kernels/cpu/attention_tile.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "common/kernels/cpu/gemm.h"
#include "common/kernels/cpu/rows.h"

namespace hone::cpu {
namespace {

// [queries, keys]. The padding keeps a column's values out of one cache set.
constexpr int64_t kScoreStride = kTileKeys + 16;
using Scores = std::array<float, kTileQueries * kScoreStride>;

float ScoreScale(const AttentionTile& tile) { return 1 / std::sqrt(static_cast<float>(tile.dim)); }

int64_t VisibleKeys(const AttentionTile& tile, int64_t query) {
  return std::min(tile.keys, query + tile.reach + 1);
}

// scores = per_query * per_key^T.
void Compare(const AttentionTile& tile, HeadRows per_query, HeadRows per_key, Scores& scores) {
  SerialGemm({.m = tile.queries,
              .n = tile.keys,
              .k = tile.dim,
              .a = {per_query.data, per_query.stride, 1},
              .b = {per_key.data, 1, per_key.stride},
              .c = scores.data(),
              .c_stride = kScoreStride});
}

// per_query += scores * per_key.
void MixKeys(const AttentionTile& tile, const Scores& scores, HeadRows per_key,
             HeadRows per_query) {
  SerialGemm({.m = tile.queries,
              .n = tile.dim,
              .k = tile.keys,
              .a = {scores.data(), kScoreStride, 1},
              .b = {per_key.data, per_key.stride, 1},
              .c = per_query.data,
              .c_stride = per_query.stride,
              .accumulate = true});
}

// per_key += scores^T * per_query.
void MixQueries(const AttentionTile& tile, const Scores& scores, HeadRows per_query,
                HeadRows per_key) {
  SerialGemm({.m = tile.keys,
              .n = tile.dim,
              .k = tile.queries,
              .a = {scores.data(), 1, kScoreStride},
              .b = {per_query.data, per_query.stride, 1},
              .c = per_key.data,
              .c_stride = per_key.stride,
              .accumulate = true});
}

}  // namespace

void AttendTile(const AttentionTile& tile, RunningSoftmax* softmax, HeadRows out) {
  alignas(64) Scores scores;
  const float scale = ScoreScale(tile);
  Compare(tile, tile.q, tile.k, scores);
  for (int64_t query = 0; query < tile.queries; ++query) {
    float* row = &scores[query * kScoreStride];
    const int64_t visible = VisibleKeys(tile, query);
    RunningSoftmax& running = softmax[query];
    const float max = Max(row, visible) * scale;
    if (running.sum == 0) {
      running.max = max;
    } else if (max > running.max) {
      const float shrink = std::exp(running.max - max);
      Scale(out.From(query).data, shrink, tile.dim, out.From(query).data);
      running = {max, running.sum * shrink};
    }
    running.sum += ScaledExp(row, scale, running.max, 1, visible, row);
    std::fill(row + visible, row + tile.keys, 0.0F);
  }
  MixKeys(tile, scores, tile.v, out);
}

float FinishQuery(RunningSoftmax softmax, int64_t dim, float* out) {
  Scale(out, 1 / softmax.sum, dim, out);
  return softmax.max + std::log(softmax.sum);
}

void AttendTileBackward(const AttentionTile& tile, const TileGradients& grad) {
  alignas(64) Scores probabilities;
  alignas(64) Scores grad_scores;
  const float scale = ScoreScale(tile);
  Compare(tile, tile.q, tile.k, probabilities);
  Compare(tile, grad.out, tile.v, grad_scores);
  for (int64_t query = 0; query < tile.queries; ++query) {
    float* row = &probabilities[query * kScoreStride];
    const int64_t visible = VisibleKeys(tile, query);
    ScaledExp(row, scale, grad.lse[query], 1, visible, row);
    std::fill(row + visible, row + tile.keys, 0.0F);
    SoftmaxBackward(row, grad.mean[query], scale, tile.keys, &grad_scores[query * kScoreStride]);
  }
  MixQueries(tile, probabilities, grad.out, grad.v);
  MixQueries(tile, grad_scores, tile.q, grad.k);
  MixKeys(tile, grad_scores, tile.k, grad.q);
}

}  // namespace hone::cpu
