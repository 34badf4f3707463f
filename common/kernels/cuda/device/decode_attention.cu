// A warp streams one KV head of its share of the pages past all the query heads that read it.
//
// Each lane copies exactly the pieces of a page that it will feed to the tensor cores, so shared
// memory is only a private queue: there are no barriers, and no bank conflicts.
#include "common/kernels/cuda/device/decode_attention.h"

#include <algorithm>

#include "common/kernels/cuda/device/launch.cuh"
#include "common/kernels/cuda/device/warp.cuh"

namespace hone::gpu {
namespace {

// See Attention. With more than four, Hopper would hold one warp fewer.
#if __CUDA_ARCH__ == 900
constexpr int kParkedPieces = 4;
#else
constexpr int kParkedPieces = 12;
#endif
constexpr int kMergeWarps = 4;
constexpr int kMergeAtOnce = 7;

// The four keys of a page whose scores a lane gets, and so whose values it needs.
__device__ int LaneKey(int i) { return 2 * QuadLane() + i % 2 + i / 2 * 8; }

// Two e4m3 values, from the high bytes of a word's halves, as bf16.
__device__ uint32_t WidenFp8(uint32_t word) {
  const uint32_t bits = (word & 0x80008000) | ((word & 0x7f007f00) >> 4);
  constexpr uint32_t kBiasGap = 0x7b807b80;  // 2^120, twice
  uint32_t result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(bits), "r"(kBiasGap), "r"(0x80008000));
  return result;
}

// A piece is eight values of one token. These give pairs of bf16 from one piece, or from two.
__device__ uint2 FourOf(uint4 piece, int half) {
  return half == 0 ? uint2{piece.x, piece.y} : uint2{piece.z, piece.w};
}
__device__ uint2 FourOf(uint2 piece, int half) {
  const uint32_t word = half == 0 ? piece.x : piece.y;
  return {WidenFp8(__byte_perm(word, 0, 0x1404)), WidenFp8(__byte_perm(word, 0, 0x3424))};
}
__device__ uint32_t PairAt(uint4 a, uint4 b, int i) {
  const uint32_t words[2][4] = {{a.x, a.y, a.z, a.w}, {b.x, b.y, b.z, b.w}};
  return __byte_perm(words[0][i / 2], words[1][i / 2], i % 2 == 0 ? 0x5410 : 0x7632);
}
__device__ uint32_t PairAt(uint2 a, uint2 b, int i) {
  return WidenFp8(__byte_perm(i < 4 ? a.x : a.y, i < 4 ? b.x : b.y, 0x4000 + i % 4 * 0x1010));
}

template <int kDim, bool kFp8>
struct Page {
  using Piece = std::conditional_t<kFp8, uint2, uint4>;

  Piece keys[2][kDim / 32][32];
  Piece values[4][kDim / 64][32];
  float2 scales[kPageTokens];

  // `entry` counts heads from the start of the pool. Slots past `tokens` may hold anything.
  __device__ __forceinline__ void Fetch(const KvCache& cache, uint32_t entry, int kv_heads,
                                        int tokens) {
    const auto copy = [&](Piece& to, const void* pool, int key, int piece) {
      const Piece* from =
          static_cast<const Piece*>(pool) + uint64_t{entry + key * kv_heads} * (kDim / 8);
      CopyAsync<sizeof(Piece), /*kReadOnce=*/true>(SharedAddress(&to), from + piece, key < tokens);
    };
#pragma unroll
    for (int i = 0; i < kDim / 16; ++i) {
      const int half = i / (kDim / 32);
      const int step = i % (kDim / 32);
      copy(keys[half][step][Lane()], cache.keys, 8 * half + Quad(), 4 * step + QuadLane());
    }
#pragma unroll
    for (int i = 0; i < kDim / 16; ++i) {
      const int key = i / (kDim / 64);
      const int step = i % (kDim / 64);
      copy(values[key][step][Lane()], cache.values, LaneKey(key), 8 * step + Quad());
    }
    if (kFp8 && Lane() < kPageTokens) {
      CopyAsync<8>(SharedAddress(&scales[Lane()]),
                   cache.scales + 2 * uint64_t{entry + Lane() * kv_heads}, Lane() < tokens);
    }
  }
};

// The running softmax of `kTiles` tiles of 16 query heads.
template <int kDim, bool kFp8, int kTiles>
struct Attention {
  // Where the registers would run out, the end of each query waits in shared memory.
  static constexpr int kHeldSteps =
      kDim / 32 - (kDim * kTiles == 256 ? kParkedPieces / 2 / kTiles : 0);

  uint4 (&parked)[kParkedPieces][32];
  uint4 held[kTiles][2][kHeldSteps];
  float out[kTiles][kDim / 8][4] = {};
  float highest[kTiles][2];
  float total[kTiles][2] = {};

  __device__ __forceinline__ uint4& Query(int tile, int row, int step) {
    return step < kHeldSteps ? held[tile][row][step]
                             : parked[((step - kHeldSteps) * kTiles + tile) * 2 + row][Lane()];
  }

  __device__ __forceinline__ void Add(const Page<kDim, kFp8>& page, int tokens) {
    float scores[kTiles][2][4] = {};
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i) {
      const int half = i % 2;
      const uint2 key = FourOf(page.keys[half][i / 4][Lane()], i / 2 % 2);
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        Mma(FourOf(Query(tile, 0, i / 4), i / 2 % 2), FourOf(Query(tile, 1, i / 4), i / 2 % 2), key,
            scores[tile][half]);
      }
    }
    uint2 weights[kTiles][2];
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      weights[i / 2][i % 2] = Weigh(page, tokens, scores[i / 2], i / 2, i % 2);
    }
#pragma unroll
    for (int step = 0; step < kDim / 64; ++step) {
      typename Page<kDim, kFp8>::Piece v[4];
#pragma unroll
      for (int key = 0; key < 4; ++key) v[key] = page.values[key][step][Lane()];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const uint2 column = {PairAt(v[0], v[1], i), PairAt(v[2], v[3], i)};
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          Mma(weights[tile][0], weights[tile][1], column, out[tile][8 * step + i]);
        }
      }
    }
  }

  // One query's weights for this lane's four keys. It rescales what the query has summed so far.
  __device__ __forceinline__ uint2 Weigh(const Page<kDim, kFp8>& page, int tokens,
                                         const float (&scores)[2][4], int tile, int row) {
    float x[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      x[i] = scores[i / 2][2 * row + i % 2] * (kLog2E * kScoreScale<kDim>);
      if constexpr (kFp8) x[i] *= page.scales[LaneKey(i)].x;
      if (LaneKey(i) >= tokens) x[i] = -INFINITY;
    }
    const float before = highest[tile][row];
    const float now = fmaxf(before, LaneMax<4>(fmaxf(fmaxf(x[0], x[1]), fmaxf(x[2], x[3]))));
    const float shrink = Exp2(before - now);
    highest[tile][row] = now;
    total[tile][row] *= shrink;
#pragma unroll
    for (int i = 0; i < kDim / 4; ++i) out[tile][i / 2][2 * row + i % 2] *= shrink;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      x[i] = Exp2(x[i] - now);
      total[tile][row] += x[i];
      if constexpr (kFp8) x[i] *= page.scales[LaneKey(i)].y;
    }
    return {PackPair(x[0], x[1]), PackPair(x[2], x[3])};
  }

  __device__ __forceinline__ void Finish(int tile, int row, bool live, float* to, float* lse) {
    const float sum = LaneSum<4>(total[tile][row]);
    if (!live) return;
    if (QuadLane() == 0) *lse = highest[tile][row] + __log2f(sum);
    const float inverse = __fdividef(1, sum);
#pragma unroll
    for (int run = 0; run < kDim / 32; ++run) {
      Floats x;
#pragma unroll
      for (int i = 0; i < 8; ++i) x[i] = out[tile][run / 2 * 8 + i][2 * row + run % 2] * inverse;
      Store(x, to + run / 2 * 64 + 16 * QuadLane() + run % 2 * 8);
    }
  }
};

template <int kTiles, int kDim, bool kFp8, int kStages>
__device__ __forceinline__ void AttendToPart(const DecodeAttention& p, const DecodePart& part,
                                             const volatile int& part_index, int kv_head,
                                             Page<kDim, kFp8> (&queue)[kStages],
                                             uint4 (&parked)[kParkedPieces][32]) {
  const int pages = (part.tokens + kPageTokens - 1) / kPageTokens;
  int lane_page = 0;
  const auto fetch = [&](int index) {
    if (index < pages) {
      if (index % 32 == 0) lane_page = p.pages[part.first_page + min(index + Lane(), pages - 1)];
      const uint32_t page = __shfl_sync(kWholeWarp, lane_page, index % 32);
      queue[index % kStages].Fetch(p.cache, page * kPageTokens * p.heads.kv + kv_head, p.heads.kv,
                                   part.tokens - index * kPageTokens);
    }
    CommitCopies();
  };
#pragma unroll 1
  for (int index = 0; index < kStages; ++index) fetch(index);

  const int shared = p.heads.sharing;
  Attention<kDim, kFp8, kTiles> attention = {parked};
#pragma unroll
  for (int i = 0; i < 2 * kTiles; ++i) {
    const int query = min(8 * i + Quad(), part.rows * shared - 1);
    const Bf16* q =
        p.q[part.first_row + query / shared] + (kv_head * shared + query % shared) * kDim;
    attention.highest[i / 2][i % 2] = kLowestScore;
#pragma unroll
    for (int step = 0; step < kDim / 32; ++step) {
      attention.Query(i / 2, i % 2, step) = LoadBits(q + 32 * step + 8 * QuadLane());
    }
  }

#pragma unroll 1
  for (int index = 0; index < pages; ++index) {
    AwaitCopies<kStages - 1>();
    // The scales are the one thing that lanes read from each other.
    if constexpr (kFp8) __syncwarp();
    attention.Add(queue[index % kStages], part.tokens - index * kPageTokens);
    if constexpr (kFp8) __syncwarp();
    fetch(index + kStages);
  }

  // Read again, since the loop has no register to spare.
  const DecodePart done = p.parts[part_index];
#pragma unroll
  for (int i = 0; i < 2 * kTiles; ++i) {
    const int query = 8 * i + Quad();
    const int64_t at = int64_t{done.first_partial + query / shared} * p.heads.queries +
                       kv_head * shared + query % shared;
    attention.Finish(i / 2, i % 2, query < done.rows * shared, p.partial_out + at * kDim,
                     p.partial_lse + at);
  }
}

template <int kDim, bool kFp8>
__global__ void __launch_bounds__(32) AttendToParts(DecodeAttention p) {
  // Eight warps' queues fill the shared memory of a Hopper multiprocessor.
  constexpr int kFit = 25 * 1024 / sizeof(Page<kDim, kFp8>);
  __shared__ Page<kDim, kFp8> queue[kFit < 2 ? 2 : (kFit > 6 ? 6 : kFit)];
  __shared__ uint4 parked[kParkedPieces][32];
  // The plan comes from the host, so its loads need not wait for the kernel before.
  const DecodeShare share = p.shares[blockIdx.y];
  if (share.first_part + Lane() < share.end_part) {
    Prefetch(p.pages + p.parts[share.first_part + Lane()].first_page);
  }
  AwaitEarlierKernels();
  // The inner loop has no register to spare for this one's counter.
  __shared__ int counters[32];
  volatile int& index = counters[Lane()];
#pragma unroll 1
  for (index = share.first_part; index < p.shares[blockIdx.y].end_part; index = index + 1) {
    const DecodePart part = p.parts[index];
    if (kDim <= 128 && part.rows * p.heads.sharing > 16) {
      AttendToPart<(kDim <= 128 ? 2 : 1)>(p, part, index, blockIdx.x, queue, parked);
    } else {
      AttendToPart<1>(p, part, index, blockIdx.x, queue, parked);
    }
  }
}

// A thread has eight values of one head.
__global__ void MergeParts(DecodeAttention p) {
  const int row = blockIdx.y;
  const DecodeMerge merge = p.merges[row];
  AwaitEarlierKernels();
  const int column = 8 * (blockIdx.x * blockDim.x + threadIdx.x);
  const int width = p.heads.queries * p.heads.dim;
  if (column >= width) return;
  const int count = merge.prompt_count + merge.own_count;
  float highest = kLowestScore;
  float total = 0;
  Floats sum = {};
  for (int first = 0; first < count; first += kMergeAtOnce) {
    float lse[kMergeAtOnce];
    Floats x[kMergeAtOnce];
#pragma unroll
    for (int i = 0; i < kMergeAtOnce; ++i) {
      const int part = first + i;
      const int64_t at = part < merge.prompt_count ? merge.prompt_first + part * merge.prompt_stride
                                                   : merge.own_first + part - merge.prompt_count;
      lse[i] =
          part < count ? p.partial_lse[at * p.heads.queries + column / p.heads.dim] : -INFINITY;
      x[i] = part < count ? Load(p.partial_out + at * width + column) : Floats{};
    }
#pragma unroll
    for (int i = 0; i < kMergeAtOnce; ++i) {
      const float now = fmaxf(highest, lse[i]);
      const float shrink = Exp2(highest - now);
      const float weight = Exp2(lse[i] - now);
      highest = now;
      total = total * shrink + weight;
#pragma unroll
      for (int j = 0; j < 8; ++j) sum[j] = sum[j] * shrink + x[i][j] * weight;
    }
  }
#pragma unroll
  for (int j = 0; j < 8; ++j) sum[j] = count > 0 ? __fdividef(sum[j], total) : 0;
  Store(sum, p.out[row] + column);
}

}  // namespace

cudaError_t ResidentDecodeWarps(int dim, int& warps) {
  // The queues of an FP8 cache are no larger by enough to matter.
  return WithHeadDim(dim, [&](auto known) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(&warps, AttendToParts<known.value, false>,
                                                         32, 0);
  });
}

cudaError_t Run(const DecodeAttention& p, cudaStream_t stream) {
  const dim3 warps(p.heads.kv, p.share_count);
  const cudaError_t error = WithHeadDim(p.heads.dim, [&](auto dim) {
    return p.cache.scales != nullptr
               ? Launch<AttendToParts<dim.value, true>>(warps, 32, stream, p)
               : Launch<AttendToParts<dim.value, false>>(warps, 32, stream, p);
  });
  if (error != cudaSuccess) return error;
  const dim3 grid(CeilDiv(p.heads.queries * p.heads.dim, 8 * 32 * kMergeWarps), p.rows);
  return Launch<MergeParts>(grid, 32 * kMergeWarps, stream, p);
}

}  // namespace hone::gpu
