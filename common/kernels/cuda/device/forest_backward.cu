// One kernel sums over keys for the queries' gradient, and one over queries for the keys' and the
// values'. Both work out the scores again, which costs less than adding across blocks would.
#include "common/kernels/cuda/device/forest_walk.cuh"
#include "common/kernels/cuda/device/launch.cuh"

namespace hone::gpu {
namespace {

// Also leaves each query's mean gradient, under its own softmax, for KeyGradients.
template <int kDim>
__global__ void __launch_bounds__(kForestThreads, 1)
    QueryGradients(const __grid_constant__ ForestBackward p) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  AwaitEarlierKernels();
  using Memory = ForestMemory<kDim, 2>;
  const QueryWalk<kDim, 2> walk = {p.forward};
  const float scale = kScoreScale<kDim>;
  const uint32_t queries = SharedAddress(Memory::Own(0));
  const uint32_t grads = SharedAddress(Memory::Own(1));
  walk.FetchOwn(0, p.forward.q);
  walk.FetchOwn(1, p.grad);
  const KeyTile first = walk.FetchFirstKeys();

  float lse[2] = {};
  float mean[2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    // Rows past the end take the last one's, so that all the loads can go out together.
    const int64_t row = min(walk.first_row + TileRow() + 8 * half, walk.block.end - 1);
    lse[half] = p.forward.lse[int64_t{walk.head} * p.forward.rows + row] * kLog2E;
    const int64_t at = row * walk.stride + walk.head * kDim + 8 * QuadLane();
#pragma unroll
    for (int i = 0; i < kDim; i += 32) {
      mean[half] += Dot(Load(p.grad + at + i), Load(p.forward.out + at + i));
    }
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    mean[half] = LaneSum<4>(mean[half]);
    if (walk.Live(half) && QuadLane() == 0) p.mean_grad[walk.StatisticAt(half)] = mean[half];
  }

  Sums out[kDim / 64] = {};
  walk.ForEachTile(first, [&](uint32_t keys, uint32_t values, const auto& mask) {
    Sums scores;
    Sums pulls;
    StartDots<kDim>(queries, keys, scores);
    StartDots<kDim>(grads, values, pulls);
    AwaitProducts<1>(scores);
    mask(scores);
#pragma unroll
    for (int i = 0; i < 32; ++i)
      scores[i] = Exp2(scores[i] * (scale * kLog2E) - lse[Sums::Half(i)]);
    AwaitProducts<0>(pulls);
#pragma unroll
    for (int i = 0; i < 32; ++i) scores[i] *= pulls[i] - mean[Sums::Half(i)];
    Operand weights(scores);
    StartWeightedSum(weights, keys, out);
    AwaitProducts<0>(out);
  });
  StoreTile<kDim>(out, {scale, scale}, Memory::Own(0), p.grad_q + walk.Offset(), walk.stride,
                  walk.rows);
#else
  __trap();
#endif
}

// A warpgroup's 64 keys of one head, as the rows of transposed scores.
template <int kDim>
struct KeyWalk {
  using Memory = ForestMemory<kDim, 2>;

  const ForestBackward& p;
  const Heads heads = p.forward.heads;
  const int kv_head = blockIdx.x;
  const KeyBlock block = p.key_blocks[blockIdx.y];
  const int first_key = block.begin + Warpgroup() * kForestTileRows;
  const int keys = min(block.end - first_key, kForestTileRows);  // may be negative
  const int stride = heads.kv * kDim;
  const int64_t offset = int64_t{first_key} * stride + kv_head * kDim;

  // Queries past the end become zeros, which add nothing.
  __device__ void Fetch(int step, int query, int head) const {
    const int64_t at = (int64_t{query} * heads.queries + head) * kDim;
    const int rows = block.query_end - query;
    const int query_stride = heads.queries * kDim;
    FetchTile<kDim, kForestThreads>(Memory::Staged(step, 0), p.forward.q + at, query_stride, rows);
    FetchTile<kDim, kForestThreads>(Memory::Staged(step, 1), p.grad + at, query_stride, rows);
    if (threadIdx.x >= 2 * kForestTileRows) return;
    const int row = threadIdx.x % kForestTileRows;
    const float* from = threadIdx.x < kForestTileRows ? p.forward.lse : p.mean_grad;
    CopyAsync<4>(SharedAddress(Memory::template Words<float>(step) + threadIdx.x),
                 from + int64_t{head} * p.forward.rows + query + row, row < rows);
  }

  __device__ __forceinline__ void Add(int step, int query, const int (&ends)[2], uint32_t own,
                                      Sums (&grad_k)[kDim / 64], Sums (&grad_v)[kDim / 64]) const {
    const float* lse = Memory::template Words<float>(step);
    const float* mean = lse + kForestTileRows;
    Sums scores;
    Sums pulls;
    StartDots<kDim>(own, Memory::Staged(step, 0), scores);
    StartDots<kDim>(own + kTileBytes<kDim>, Memory::Staged(step, 1), pulls);
    AwaitProducts<1>(scores);
    if (query + 1 < first_key + keys ||
        min(query + kForestTileRows, block.query_end) > block.seen_until) {
#pragma unroll
      for (int i = 0; i < 32; ++i) {
        const int row = query + Sums::Column(i);
        const int key = first_key + TileRow() + 8 * Sums::Half(i);
        if (row < key || row >= ends[Sums::Half(i)]) scores[i] = -INFINITY;
      }
    }
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      scores[i] = Exp2(scores[i] * (kScoreScale<kDim> * kLog2E) - lse[Sums::Column(i)] * kLog2E);
    }
    AwaitProducts<0>(pulls);
#pragma unroll
    for (int i = 0; i < 32; ++i) pulls[i] = scores[i] * (pulls[i] - mean[Sums::Column(i)]);
    Operand weights(scores);
    Operand score_grads(pulls);
    StartWeightedSum(weights, Memory::Staged(step, 1), grad_v);
    StartWeightedSum(score_grads, Memory::Staged(step, 0), grad_k);
    AwaitProducts<0>(grad_k, grad_v);
  }

  // `which` is 0 for the keys and 1 for the values.
  __device__ __forceinline__ void Finish(int which, const Sums (&x)[kDim / 64],
                                         float factor) const {
    if (block.partial < 0) {
      return StoreTile<kDim>(x, {factor, factor}, Memory::Own(which),
                             (which == 0 ? p.grad_k : p.grad_v) + offset, stride, keys);
    }
    const int64_t row = (2 * block.partial + which) * kForestBlockRows + first_key - block.begin;
    float* to = p.partials + (row + TileRow()) * stride + kv_head * kDim;
#pragma unroll
    for (int i = 0; i < kDim / 2; i += 2) {
      *reinterpret_cast<float2*>(to + 8 * Sums::Half(i) * stride + Sums::Column(i)) = {
          x[i / 32][i % 32] * factor, x[i / 32][i % 32 + 1] * factor};
    }
  }
};

template <int kDim>
__global__ void __launch_bounds__(kForestThreads, 1)
    KeyGradients(const __grid_constant__ ForestBackward p) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  AwaitEarlierKernels();
  const KeyWalk<kDim> walk = {p};
  const uint32_t own = SharedAddress(ForestMemory<kDim, 2>::Own(0));
  FetchTile<kDim, 128>(own, p.forward.k + walk.offset, walk.stride, walk.keys);
  FetchTile<kDim, 128>(own + kTileBytes<kDim>, p.forward.v + walk.offset, walk.stride, walk.keys);
  const int shared = walk.heads.sharing;
  const int first_head = walk.kv_head * shared;
  walk.Fetch(0, walk.block.query_begin, first_head);
  int ends[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int key = TileRow() + 8 * half;
    ends[half] = key < walk.keys ? p.forward.visible_ends[walk.first_key + key] : 0;
  }

  Sums grad_k[kDim / 64] = {};
  Sums grad_v[kDim / 64] = {};
  int next = walk.block.query_begin;
#pragma unroll 1
  for (int step = 0, head = 0; next < walk.block.query_end; ++step) {
    const int query = next;
    if (++head == shared) {
      head = 0;
      next += kForestTileRows;
    }
    AwaitTiles();
    if (next < walk.block.query_end) walk.Fetch(step + 1, next, first_head + head);
    if (__any_sync(kWholeWarp, walk.keys <= 0 || query + kForestTileRows <= walk.first_key))
      continue;
    walk.Add(step, query, ends, own, grad_k, grad_v);
  }
  __syncthreads();
  walk.Finish(0, grad_k, kScoreScale<kDim>);
  walk.Finish(1, grad_v, 1);
#else
  __trap();
#endif
}

// A block has one row of one sum.
__global__ void SumKeyGradients(ForestBackward p) {
  AwaitEarlierKernels();
  const KeySum sum = p.key_sums[blockIdx.x / kForestBlockRows];
  const int row = blockIdx.x % kForestBlockRows;
  if (sum.begin + row >= sum.end) return;
  const int which = blockIdx.y;
  const int64_t width = p.forward.heads.kv * p.forward.heads.dim;
  for (int column = 8 * threadIdx.x; column < width; column += 8 * blockDim.x) {
    Floats total = {};
    for (int part = sum.first_partial; part < sum.first_partial + sum.partials; ++part) {
      const Floats x =
          Load(p.partials + ((2 * part + which) * kForestBlockRows + row) * width + column);
#pragma unroll
      for (int i = 0; i < 8; ++i) total[i] += x[i];
    }
    Store(total, (which == 0 ? p.grad_k : p.grad_v) + (sum.begin + row) * width + column);
  }
}

}  // namespace

cudaError_t Run(const ForestBackward& p, cudaStream_t stream) {
  const Heads& heads = p.forward.heads;
  const cudaError_t error = WithHeadDim<128>(heads.dim, [&](auto dim) {
    constexpr int kBytes = ForestMemory<dim.value, 2>::kBytes;
    const cudaError_t first = Launch<QueryGradients<dim.value>, kBytes>(
        dim3(heads.queries, p.forward.query_block_count), kForestThreads, stream, p);
    if (first != cudaSuccess) return first;
    return Launch<KeyGradients<dim.value>, kBytes>(dim3(heads.kv, p.key_block_count),
                                                   kForestThreads, stream, p);
  });
  if (error != cudaSuccess || p.key_sum_count == 0) return error;
  return Launch<SumKeyGradients>(dim3(p.key_sum_count * kForestBlockRows, 2), 128, stream, p);
}

}  // namespace hone::gpu
