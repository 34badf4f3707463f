#include "common/kernels/cuda/device/norm.h"

#include <algorithm>

#include "common/kernels/cuda/device/launch.cuh"
#include "common/kernels/cuda/device/projected.cuh"
#include "common/kernels/layouts.h"

namespace hone::gpu {
namespace {

constexpr int kMostWarps = 16;
constexpr int kBackwardWarps = 4;
constexpr int kWeightGradRows = 64;

// A block has some rows, and its warps share out the columns.
template <int kRank>
__global__ void __launch_bounds__(32 * kMostWarps) AddRmsNorm(NormForward p, int block_rows) {
  __shared__ float warp_squares[kMostWarps][kTileRows];
  const int warps = blockDim.x / 32;
  for (int first = Warp() * kColumnStep; blockIdx.x == 0 && first < p.width;
       first += warps * kColumnStep) {
    PrefetchAdapter<kRank>(p.delta, first, kColumnStep);
    PrefetchRun(p.weight.value + first, kColumnStep);
  }
  AwaitEarlierKernels();
  const int begin = blockIdx.x * block_rows;
  const LaneRows rows(begin, min(begin + block_rows, p.rows));
  const bool adds = p.delta.value.data != nullptr;

  float squares[2] = {};
  for (int first = Warp() * kColumnStep; first < p.width; first += warps * kColumnStep) {
    uint4 residual[2][2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      residual[i / 2][i % 2] = LoadBits(p.residual[rows.index[i % 2]] + LaneColumn(first, i / 2));
    }
    Floats delta[2][2] = {};
    if (adds) LoadProjected<kRank, 1, 2>(p.delta, rows, first, 0, delta);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Floats sum = Unpack(residual[i / 2][i % 2]);
#pragma unroll
      for (int j = 0; j < 8; ++j) sum[j] += delta[i / 2][i % 2][j];
      if (adds && rows.live[i % 2]) Store(sum, p.sum[rows.index[i % 2]] + LaneColumn(first, i / 2));
      squares[i % 2] += Dot(sum, sum);
    }
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = LaneSum<4>(squares[half]);
    if (QuadLane() == 0) warp_squares[Warp()][Quad() + 8 * half] = total;
  }
  __syncthreads();

  float inverse[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float total = 0;
    for (int w = QuadLane(); w < warps; w += 4) total += warp_squares[w][Quad() + 8 * half];
    inverse[half] = rsqrtf(LaneSum<4>(total) / p.width + p.weight.epsilon);
  }
  // Each lane reads back what it wrote, from the cache, so that no width runs out of registers.
  for (int first = Warp() * kColumnStep; first < p.width; first += warps * kColumnStep) {
    uint4 sums[4];
    uint4 weights[2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = rows.index[i % 2];
      const Bf16* sum = adds ? p.sum[row] : p.residual[row];
      if (rows.live[i % 2]) sums[i] = LoadBits(sum + LaneColumn(first, i / 2));
      if (i < 2) weights[i] = LoadBits(p.weight.value + LaneColumn(first, i));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!rows.live[i % 2]) continue;
      Floats x = Unpack(sums[i]);
      const Floats weight = Unpack(weights[i / 2]);
#pragma unroll
      for (int j = 0; j < 8; ++j) x[j] *= inverse[i % 2] * (weight[j] + p.weight.offset);
      Store(x, p.normed[rows.index[i % 2]] + LaneColumn(first, i / 2));
    }
  }
}

// A warp has one row.
__global__ void AddRmsNormBackward(NormBackward p) {
  AwaitEarlierKernels();
  const int row = blockIdx.x * kBackwardWarps + Warp();
  if (row >= p.rows) return;
  if (p.grad_sum.data != nullptr) PrefetchRun(p.grad_sum[row], p.width);
  const auto weighted_grad = [&](int column) {
    Floats grad = Load(p.grad_normed[row] + column);
    const Floats weight = Load(p.weight.value + column);
#pragma unroll
    for (int i = 0; i < 8; ++i) grad[i] *= weight[i] + p.weight.offset;
    return grad;
  };

  float squares = 0;
  float along = 0;
#pragma unroll 4
  for (int column = 8 * Lane(); column < p.width; column += 256) {
    const Floats x = Load(p.sum[row] + column);
    squares += Dot(x, x);
    along += Dot(x, weighted_grad(column));
  }
  const float inverse = rsqrtf(LaneSum(squares) / p.width + p.weight.epsilon);
  const float shrink = LaneSum(along) / p.width * inverse * inverse;
  if (Lane() == 0) p.inverse_rms[row] = inverse;

  for (int column = 8 * Lane(); column < p.width; column += 256) {
    Floats total = p.grad_sum.data != nullptr ? Load(p.grad_sum[row] + column) : Floats{};
    const Floats x = Load(p.sum[row] + column);
    const Floats grad = weighted_grad(column);
#pragma unroll
    for (int i = 0; i < 8; ++i) total[i] += inverse * (grad[i] - x[i] * shrink);
    Store(total, p.grad[row] + column);
  }
}

// A lane has eight columns of some rows.
__global__ void NormWeightGradient(NormBackward p) {
  AwaitEarlierKernels();
  const int column = 8 * (blockIdx.y * 32 + Lane());
  if (column >= p.width) return;
  const int begin = blockIdx.x * kWeightGradRows;
  Floats total = {};
#pragma unroll 4
  for (int row = begin; row < min(begin + kWeightGradRows, p.rows); ++row) {
    const Floats x = Load(p.sum[row] + column);
    const Floats grad = Load(p.grad_normed[row] + column);
#pragma unroll
    for (int i = 0; i < 8; ++i) total[i] += grad[i] * x[i] * p.inverse_rms[row];
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) atomicAdd(p.weight.grad + column + i, total[i]);
}

}  // namespace

cudaError_t Run(const NormForward& p, cudaStream_t stream) {
  // A decode step has too few rows to fill the device with whole tiles.
  const bool few = p.rows <= 1024;
  const int block_rows = few ? (p.rows <= 256 ? 2 : 8) : kTileRows;
  const int steps = p.width / kColumnStep;
  const int warps = CeilDiv(steps, CeilDiv(steps, few ? kMostWarps : 8));
  return WithRank(p.delta, [&](auto rank) {
    return Launch<AddRmsNorm<rank.value>>(CeilDiv(p.rows, block_rows), 32 * warps, stream, p,
                                          block_rows);
  });
}

cudaError_t Run(const NormBackward& p, cudaStream_t stream) {
  const cudaError_t error =
      Launch<AddRmsNormBackward>(CeilDiv(p.rows, kBackwardWarps), 32 * kBackwardWarps, stream, p);
  if (error != cudaSuccess || p.weight.grad == nullptr) return error;
  const dim3 grid(CeilDiv(p.rows, kWeightGradRows), CeilDiv(p.width, 256));
  return Launch<NormWeightGradient>(grid, 32, stream, p);
}

}  // namespace hone::gpu
