// A warp has one head of 16 rows, so a quad holds a whole head and a lane both ends of a RoPE pair.
#include "common/kernels/cuda/device/qkv.h"

#include "common/kernels/cuda/device/launch.cuh"
#include "common/kernels/cuda/device/projected.cuh"
#include "common/kernels/layouts.h"

namespace hone::gpu {
namespace {

constexpr int kWarps = 4;

template <int kDim>
using Head = Floats[kDim / kTileColumns][2];

enum Kind { kQuery, kKey, kValue };

struct WarpHead {
  int fused;  // counted through queries, keys and values
  Kind kind;
  int index;  // among those of its kind
  int first_row;
  NormWeight norm;

  __device__ explicit WarpHead(const QkvInput& in) {
    const int heads = in.heads.queries + 2 * in.heads.kv;
    const int task = blockIdx.x * kWarps + Warp();
    first_row = task / heads * kTileRows;
    fused = task % heads;
    kind = fused < in.heads.queries ? kQuery : (fused < heads - in.heads.kv ? kKey : kValue);
    index = kind == kQuery ? fused : (fused - in.heads.queries) % in.heads.kv;
    norm = kind == kQuery ? in.q_norm : (kind == kKey ? in.k_norm : NormWeight());
  }
};

// Calls keep(tile, half, values) for all of the head, and gives each row's inverse RMS.
template <int kDim, int kRank, typename Keep>
__device__ __forceinline__ void LoadHead(const QkvInput& in, const LaneRows& rows,
                                         const WarpHead& head, float (&inverse)[2],
                                         const Keep& keep) {
  constexpr int kTiles = kDim == 128 ? 4 : 2;
  float squares[2] = {};
#pragma unroll
  for (int tile = 0; tile < kDim / kTileColumns; tile += kTiles) {
    Floats part[kTiles][2];
    LoadProjected<kRank, 1, kTiles>(in.fused, rows, head.fused * kDim + tile * kTileColumns, 0,
                                    part);
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      squares[i % 2] += Dot(part[i / 2][i % 2], part[i / 2][i % 2]);
      keep(tile + i / 2, i % 2, part[i / 2][i % 2]);
    }
  }
  inverse[0] = rsqrtf(LaneSum<4>(squares[0]) / kDim + head.norm.epsilon);
  inverse[1] = rsqrtf(LaneSum<4>(squares[1]) / kDim + head.norm.epsilon);
}

// Turns a tile of the head's first half and its partner in the second. `sign` -1 turns back.
template <int kDim>
__device__ __forceinline__ void Rotate(const QkvInput& in, int row, int tile, float sign,
                                       Floats& low, Floats& high) {
  const int64_t at = int64_t{row} * (kDim / 2) + LaneColumn(0, tile);
  const Floats cos = Load(in.cos + at);
  const Floats sin = Load(in.sin + at);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float turned = low[i] * cos[i] - high[i] * sign * sin[i];
    high[i] = high[i] * cos[i] + low[i] * sign * sin[i];
    low[i] = turned;
  }
}

template <int kDim>
__device__ __forceinline__ void StoreInCache(const QkvForward& p, const WarpHead& head,
                                             int64_t slot, bool live, const Head<kDim>& x,
                                             int half) {
  const int64_t entry = slot * p.in.heads.kv + head.index;
  void* const pool = head.kind == kKey ? p.cache.keys : p.cache.values;
  if (p.cache.scales == nullptr) {
#pragma unroll
    for (int tile = 0; tile < kDim / kTileColumns; ++tile) {
      if (live) Store(x[tile][half], static_cast<Bf16*>(pool) + entry * kDim + LaneColumn(0, tile));
    }
    return;
  }
  float largest = 0;
#pragma unroll
  for (const auto& tile : x) largest = LargestMagnitude(tile[half], largest);
  const float scale = Fp8Scale(LaneMax<4>(largest));
  if (!live) return;
  if (QuadLane() == 0) p.cache.scales[2 * entry + (head.kind == kValue)] = scale;
#pragma unroll
  for (int tile = 0; tile < kDim / kTileColumns; ++tile) {
    static_cast<uint2*>(pool)[(entry * kDim + LaneColumn(0, tile)) / 8] =
        PackFp8(x[tile][half], 1 / scale);
  }
}

template <int kDim, int kRank>
__global__ void __launch_bounds__(32 * kWarps) SplitQkv(QkvForward p) {
  constexpr int kTiles = kDim / kTileColumns;
  const WarpHead head(p.in);
  if (head.first_row == 0) {
    PrefetchAdapter<kRank>(p.in.fused, head.fused * kDim, kDim);
    if (head.norm.value != nullptr) PrefetchRun(head.norm.value, kDim);
  }
  AwaitEarlierKernels();
  if (head.first_row >= p.in.rows) return;
  const LaneRows rows(head.first_row, p.in.rows);
  const bool caches = head.kind != kQuery && p.slots != nullptr;
  const int64_t slots[2] = {caches ? p.slots[rows.index[0]] : 0,
                            caches ? p.slots[rows.index[1]] : 0};
  Head<kDim> x;
  float inverse[2];
  LoadHead<kDim, kRank>(p.in, rows, head, inverse,
                        [&](int tile, int half, const Floats& values) { x[tile][half] = values; });

  if (head.norm.value != nullptr) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const Floats weight = Load(head.norm.value + LaneColumn(0, tile));
#pragma unroll
      for (int i = 0; i < 16; ++i) x[tile][i / 8][i % 8] *= inverse[i / 8] * weight[i % 8];
    }
  }
  if (head.kind != kValue) {
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      Rotate<kDim>(p.in, rows.index[i % 2], i / 2, 1, x[i / 2][i % 2],
                   x[i / 2 + kTiles / 2][i % 2]);
    }
  }

  const Rows<Bf16> out = head.kind == kQuery ? p.q : (head.kind == kKey ? p.k : p.v);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      if (!rows.live[half]) continue;
      Store(x[tile][half], out[rows.index[half]] + LaneColumn(head.index * kDim, tile));
    }
    if (caches) StoreInCache<kDim>(p, head, slots[half], rows.live[half], x, half);
  }
}

// Calls use(half, tile, gradient from before the rotation) for all of the head.
template <int kDim, typename Use>
__device__ __forceinline__ void ForEachUnrotated(const QkvBackward& p, const WarpHead& head,
                                                 const LaneRows& rows, const Use& use) {
  constexpr int kPairs = kDim / kTileColumns / 2;
  const Rows<const Bf16> grad =
      head.kind == kQuery ? p.grad_q : (head.kind == kKey ? p.grad_k : p.grad_v);
#pragma unroll
  for (int i = 0; i < 2 * kPairs; ++i) {
    const Bf16* at = grad[rows.index[i % 2]] + LaneColumn(head.index * kDim, i / 2);
    Floats low = Load(at);
    Floats high = Load(at + kDim / 2);
    if (head.kind != kValue) Rotate<kDim>(p.in, rows.index[i % 2], i / 2, -1, low, high);
    use(i % 2, i / 2, low);
    use(i % 2, i / 2 + kPairs, high);
  }
}

template <int kDim, int kRank>
__global__ void __launch_bounds__(32 * kWarps) SplitQkvBackward(QkvBackward p) {
  AwaitEarlierKernels();
  const WarpHead head(p.in);
  if (head.first_row >= p.in.rows) return;
  const LaneRows rows(head.first_row, p.in.rows);
  const auto store = [&](int half, int tile, const Floats& grad) {
    if (!rows.live[half]) return;
    Store(grad, p.grad_fused[rows.index[half]] + LaneColumn(head.fused * kDim, tile));
  };
  if (head.norm.value == nullptr) return ForEachUnrotated<kDim>(p, head, rows, store);

  // Otherwise the gradient would be asked for only after x has come.
  const Rows<const Bf16> wanted = head.kind == kQuery ? p.grad_q : p.grad_k;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    for (int column = 32 * QuadLane(); column < kDim; column += 128) {
      Prefetch(wanted[rows.index[i]] + head.index * kDim + column);
    }
  }
  // The largest head does not fit in the registers.
  uint4 held[kDim / kTileColumns][2];
  __shared__ uint4 parked[kDim > 128 ? kDim / kTileColumns : 1][2][32 * kWarps];
  const auto packed = [&](int tile, int half) -> uint4& {
    if constexpr (kDim > 128) return parked[tile][half][threadIdx.x];
    return held[tile][half];
  };
  float inverse[2];
  LoadHead<kDim, kRank>(p.in, rows, head, inverse,
                        [&](int tile, int half, const Floats& x) { packed(tile, half) = Pack(x); });
  const auto weighted = [&](int tile, Floats grad) {
    const Floats weight = Load(head.norm.value + LaneColumn(0, tile));
#pragma unroll
    for (int i = 0; i < 8; ++i) grad[i] *= weight[i];
    return grad;
  };
  if constexpr (kDim > 128) __syncwarp();
  float along[2] = {};
  ForEachUnrotated<kDim>(p, head, rows, [&](int half, int tile, const Floats& grad) {
    along[half] += Dot(weighted(tile, grad), Unpack(packed(tile, half)));
  });
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    along[half] = LaneSum<4>(along[half]) / kDim * inverse[half] * inverse[half];
  }
  // The gradient is read again from the cache. Held beside x, it would not fit in the registers.
  __syncwarp();
  float weight_grad[kDim / kTileColumns] = {};
  ForEachUnrotated<kDim>(p, head, rows, [&](int half, int tile, const Floats& grad) {
    const Floats x = Unpack(packed(tile, half));
    Floats result = weighted(tile, grad);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      result[i] = inverse[half] * (result[i] - x[i] * along[half]);
    }
    store(half, tile, result);
    if (head.norm.grad == nullptr) return;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float own = rows.live[half] ? grad[i] * x[i] * inverse[half] : 0;
      const float total = LaneSum<8, 4>(own);
      if (Quad() == i) weight_grad[tile] += total;
    }
  });
  if (head.norm.grad == nullptr) return;
#pragma unroll
  for (int tile = 0; tile < kDim / kTileColumns; ++tile) {
    atomicAdd(head.norm.grad + LaneColumn(0, tile) + Quad(), weight_grad[tile]);
  }
}

int Blocks(const QkvInput& in) {
  return CeilDiv(CeilDiv(in.rows, kTileRows) * (in.heads.queries + 2 * in.heads.kv), kWarps);
}

}  // namespace

cudaError_t Run(const QkvForward& p, cudaStream_t stream) {
  return WithHeadDim(p.in.heads.dim, [&](auto dim) {
    return WithRank(p.in.fused, [&](auto rank) {
      return Launch<SplitQkv<decltype(dim)::value, rank.value>>(Blocks(p.in), 32 * kWarps, stream,
                                                                p);
    });
  });
}

cudaError_t Run(const QkvBackward& p, cudaStream_t stream) {
  return WithHeadDim(p.in.heads.dim, [&](auto dim) {
    return WithRank(p.in.fused, [&](auto rank) {
      return Launch<SplitQkvBackward<decltype(dim)::value, rank.value>>(Blocks(p.in), 32 * kWarps,
                                                                        stream, p);
    });
  });
}

}  // namespace hone::gpu
