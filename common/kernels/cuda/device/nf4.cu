#include "common/kernels/cuda/device/nf4.h"

#include "common/kernels/cuda/device/launch.cuh"
#include "common/kernels/cuda/device/warp.cuh"
#include "common/kernels/layouts.h"

namespace hone::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / 32;
constexpr int kWordsPerThread = 8;
// A block of the product has this many rows of W, and its warps take the columns in turns.
constexpr int kRows = 32;
constexpr int kTurnsAhead = 3;

__device__ const std::array<float, 16> kLevels = kNf4Levels;

// In shared memory, where each of the 16 levels has a bank to itself.
struct Tables {
  float levels[16];
  float nested[kThreads];

  __device__ void Fill(const Nf4View& module) {
    if (threadIdx.x < 16) levels[threadIdx.x] = kLevels[threadIdx.x];
    if (module.nested_levels != nullptr) nested[threadIdx.x] = module.nested_levels[threadIdx.x];
    __syncthreads();
  }
};

// Loading and decoding are apart, so that other work can hide the wait.
struct StoredScale {
  int code;
  float scale;
};

__device__ StoredScale LoadScale(const Nf4View& module, int64_t weight) {
  const int64_t block = weight >> module.block_bits;
  if (module.nested_levels == nullptr) return {0, static_cast<const float*>(module.scales)[block]};
  const float scale = module.nested_scales[block >> module.nested_bits];
  return {static_cast<const uint8_t*>(module.scales)[block], scale};
}

__device__ float DecodeScale(const Nf4View& module, const Tables& tables, StoredScale stored) {
  if (module.nested_levels == nullptr) return stored.scale;
  // Rounded twice, as bitsandbytes does it.
  return __fmul_rn(tables.nested[stored.code], stored.scale) + module.offset;
}

// Eight weights, in bf16.
__device__ uint4 DecodeWord(const Tables& tables, uint32_t word, float scale) {
  Floats x;
#pragma unroll
  for (int i = 0; i < 8; ++i) x[i] = tables.levels[word >> 4 * (i ^ 1) & 15] * scale;
  return Pack(x);
}

__global__ void Dequantize(DequantizeNf4 p) {
  AwaitEarlierKernels();
  __shared__ Tables tables;
  tables.Fill(p.module);
  const int64_t first = (int64_t{blockIdx.x} * kWordsPerThread * kThreads + threadIdx.x) * 8;
  uint32_t words[kWordsPerThread];
  StoredScale scales[kWordsPerThread];
#pragma unroll
  for (int i = 0; i < kWordsPerThread; ++i) {
    const int64_t weight = p.first + min(first + i * kThreads * 8, p.count - 8);
    words[i] = *reinterpret_cast<const uint32_t*>(p.module.codes + weight / 2);
    scales[i] = LoadScale(p.module, weight);
  }
#pragma unroll
  for (int i = 0; i < kWordsPerThread; ++i) {
    const int64_t at = first + i * kThreads * 8;
    if (at >= p.count) break;
    *reinterpret_cast<uint4*>(p.out + at) =
        DecodeWord(tables, words[i], DecodeScale(p.module, tables, scales[i]));
  }
}

// The rows of W that this block multiplies.
struct Strip {
  Nf4View module;
  int first_row;     // within the module
  int first_output;  // within the modules together

  // Rows past the module's end repeat its last.
  __device__ int64_t Start(int row) const {
    return int64_t{min(first_row + row, module.rows - 1)} * module.columns;
  }
};

__device__ Strip FindStrip(const MultiplyNf4& p) {
  const int row = blockIdx.x * kRows;
  Strip strip = {p.modules[0], row, row};
#pragma unroll
  for (int i = 1; i < kMostModules; ++i) {
    if (strip.first_row < strip.module.rows) break;
    const int padded = (strip.module.rows + kRows - 1) / kRows * kRows;
    strip = {p.modules[i], strip.first_row - padded,
             strip.first_output - padded + strip.module.rows};
  }
  return strip;
}

// A lane's share of a warp's turn: 16 codes of every eighth row, and the scale of row Lane().
struct Turn {
  uint2 codes[kRows / 8];
  StoredScale scale;
};

__device__ Turn LoadTurn(const Strip& strip, int column) {
  Turn turn;
#pragma unroll
  for (int i = 0; i < kRows / 8; ++i) {
    const int64_t weight = strip.Start(8 * i + Quad()) + column + 16 * QuadLane();
    turn.codes[i] = *reinterpret_cast<const uint2*>(strip.module.codes + weight / 2);
  }
  const int64_t own = strip.Start(Lane()) + column;
  turn.scale = LoadScale(strip.module, own);
  constexpr int kAhead = kTurnsAhead * kWarps * kNf4Step;
  if (column + kAhead < strip.module.columns) Prefetch(strip.module.codes + (own + kAhead) / 2);
  return turn;
}

// W is the products' left side, so that as few as eight tokens fill a tile.
template <int kTiles>
__device__ void MultiplyTurn(const MultiplyNf4& p, const Tables& tables, const Turn& turn,
                             float own_scale, int column, float (&sums)[kTiles][kRows / 16][4]) {
  uint4 weights[kRows / 8][2];
#pragma unroll
  for (int i = 0; i < kRows / 8; ++i) {
    const float scale = __shfl_sync(kWholeWarp, own_scale, 8 * i + Quad());
    weights[i][0] = DecodeWord(tables, turn.codes[i].x, scale);
    weights[i][1] = DecodeWord(tables, turn.codes[i].y, scale);
  }
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    const Bf16* token = p.x[min(8 * tile + Quad(), p.tokens - 1)] + column + 16 * QuadLane();
#pragma unroll
    for (int word = 0; word < 2; ++word) {
      const uint4 x = LoadBits(token + 8 * word);
#pragma unroll
      for (int i = 0; i < kRows / 16; ++i) {
        const uint4 top = weights[2 * i][word];
        const uint4 bottom = weights[2 * i + 1][word];
        Mma({top.x, top.y}, {bottom.x, bottom.y}, {x.x, x.y}, sums[tile][i]);
        Mma({top.z, top.w}, {bottom.z, bottom.w}, {x.z, x.w}, sums[tile][i]);
      }
    }
  }
}

// Adds up the warps' sums for eight tokens. A warp finishes a token, and a lane a row.
__device__ void StoreTile(const MultiplyNf4& p, const Strip& strip, int tile,
                          const float (&sums)[kRows / 16][4]) {
  static_assert(kWarps == 8 && kRows == 32);
  __shared__ float parts[kWarps][8][kRows + 4];  // padded, to spread the writes over the banks
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kRows / 4; ++i) {
    parts[Warp()][2 * QuadLane() + i % 2][i / 2 * 8 + Quad()] = sums[i / 4][i % 4];
  }
  __syncthreads();
  const int token = 8 * tile + Warp();
  if (token >= p.tokens || strip.first_row + Lane() >= strip.module.rows) return;
  float sum = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) sum += parts[warp][Warp()][Lane()];
  sum *= p.scale;
  if (p.fp32_out.data != nullptr) {
    float& out = p.fp32_out[token][strip.first_output + Lane()];
    out = p.accumulate ? out + sum : sum;
  } else {
    Bf16& out = p.out[token][strip.first_output + Lane()];
    if (p.accumulate) sum += __uint_as_float(uint32_t{out.bits} << 16);
    out.bits = static_cast<uint16_t>(PackPair(sum, 0));
  }
}

template <int kTiles>
__global__ void __launch_bounds__(kThreads, kTiles <= 2 ? 2 : 1) Multiply(MultiplyNf4 p) {
  AwaitEarlierKernels();
  __shared__ Tables tables;
  const Strip strip = FindStrip(p);
  const int last = strip.module.columns - kNf4Step;
  Turn next = LoadTurn(strip, min(Warp() * kNf4Step, last));
  tables.Fill(strip.module);
  float sums[kTiles][kRows / 16][4] = {};
  for (int column = Warp() * kNf4Step; column <= last; column += kWarps * kNf4Step) {
    const Turn turn = next;
    next = LoadTurn(strip, min(column + kWarps * kNf4Step, last));
    MultiplyTurn(p, tables, turn, DecodeScale(strip.module, tables, turn.scale), column, sums);
  }
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) StoreTile(p, strip, tile, sums[tile]);
}

template <int kTiles = kNf4MostTokens / 8>
cudaError_t LaunchMultiply(const MultiplyNf4& p, int blocks, cudaStream_t stream) {
  if constexpr (kTiles > 1) {
    if (p.tokens <= 4 * kTiles) return LaunchMultiply<kTiles / 2>(p, blocks, stream);
  }
  return Launch<Multiply<kTiles>>(blocks, kThreads, stream, p);
}

}  // namespace

cudaError_t Run(const DequantizeNf4& p, cudaStream_t stream) {
  return Launch<Dequantize>(CeilDiv<int64_t>(p.count, 8 * kWordsPerThread * kThreads), kThreads,
                            stream, p);
}

cudaError_t Run(const MultiplyNf4& p, cudaStream_t stream) {
  int blocks = 0;
  for (const Nf4View& module : p.modules) blocks += CeilDiv(module.rows, kRows);
  return LaunchMultiply(p, blocks, stream);
}

}  // namespace hone::gpu
