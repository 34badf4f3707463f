// A block has one row.
#include "common/kernels/cuda/device/logits.h"

#include "common/kernels/cuda/device/launch.cuh"
#include "common/kernels/cuda/device/warp.cuh"

namespace hone::gpu {
namespace {

constexpr int kWarps = 32;
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900
constexpr int kResidentBlocks = 2;
#else
constexpr int kResidentBlocks = 1;  // the others hold fewer threads
#endif
constexpr int kWarpColumns = 32 * 8;

// Eight logits. Those past the end are -inf. Only some vocabularies keep the rows aligned.
__device__ Floats LoadLogits(const float* row, int column, int vocab) {
  if (vocab % 8 == 0 && column < vocab) return Load(row + column);
  Floats x;
#pragma unroll
  for (int i = 0; i < 8; ++i) x[i] = column + i < vocab ? row[column + i] : -INFINITY;
  return x;
}

// Each lane of the warp gets the sum of its own and all earlier lanes' values.
__device__ float RunningSum(float x) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const float earlier = __shfl_up_sync(kWholeWarp, x, step);
    if (Lane() >= step) x += earlier;
  }
  return x;
}

// The lane whose share of the warp's mass holds `point`, which becomes the place in that share.
// Rounding can put it past the end, and then the last lane with any mass is taken.
__device__ int FindLane(float mass, float& point) {
  const float running = RunningSum(mass);
  const unsigned possible = __ballot_sync(kWholeWarp, mass > 0);
  const unsigned past = __ballot_sync(kWholeWarp, running > point) & possible;
  const int lane = past != 0 ? __ffs(past) - 1 : 31 - __clz(possible | 1);
  point -= __shfl_sync(kWholeWarp, running - mass, lane);
  return lane;
}

// The row is cut into stretches. One sweep gives each its mass, and only the stretch that holds the
// uniform number is read again, from the cache.
__global__ void __launch_bounds__(32 * kWarps, kResidentBlocks) Sample(SampleTokens p) {
  AwaitEarlierKernels();
  __shared__ float highests[kWarps];
  __shared__ float masses[kWarps];
  const float* row = p.logits + int64_t{blockIdx.x} * p.vocab;
  const bool greedy = p.temperatures[blockIdx.x] == 0;
  const float factor = greedy ? kLog2E : kLog2E / p.temperatures[blockIdx.x];
  const auto per_thread = [](int columns, int threads) {
    return (columns + 8 * threads - 1) / (8 * threads) * 8;
  };
  const int stretch = 32 * per_thread(p.vocab, 32 * kWarps);

  float highest = kLowestScore;
  float mass = 0;
  for (int offset = 8 * Lane(); offset < stretch; offset += kWarpColumns) {
    const Floats x = LoadLogits(row, Warp() * stretch + offset, p.vocab);
    const float before = highest;
#pragma unroll
    for (int i = 0; i < 8; ++i) highest = fmaxf(highest, x[i]);
    mass *= Exp2((before - highest) * factor);
#pragma unroll
    for (int i = 0; i < 8; ++i) mass += Exp2((x[i] - highest) * factor);
  }
  const float warp_highest = LaneMax(highest);
  mass = LaneSum(mass * Exp2((highest - warp_highest) * factor));
  if (Lane() == 0) {
    highests[Warp()] = warp_highest;
    masses[Warp()] = mass;
  }
  __syncthreads();

  highest = LaneMax(highests[Lane()]);
  // A greedy row counts only the highest logits, and takes the first.
  const auto weigh = [&](float x) { return greedy ? x == highest : Exp2((x - highest) * factor); };
  const float total = LaneSum(masses[Lane()] * Exp2((highests[Lane()] - highest) * factor));
  float point = greedy ? 0 : p.uniforms[blockIdx.x] * total;
  const int chosen = FindLane(masses[Lane()] * weigh(highests[Lane()]), point);
  __syncthreads();

  // Narrow down to one warp's share of that stretch, then to a lane's, then to a token.
  const int share = per_thread(stretch, 32 * kWarps);
  const int first = chosen * stretch + threadIdx.x * share;
  const int end = min(min(first + share, (chosen + 1) * stretch), p.vocab);
  mass = 0;
#pragma unroll 8
  for (int column = first; column < end; ++column) mass += weigh(row[column]);
  const float warp_mass = LaneSum(mass);
  if (Lane() == 0) masses[Warp()] = warp_mass;
  __syncthreads();
  if (FindLane(masses[Lane()], point) != Warp() || FindLane(mass, point) != Lane()) return;
  int id = min(first, p.vocab - 1);
  for (int column = first; column < end; ++column) {
    const float weight = weigh(row[column]);
    if (weight <= 0) continue;
    id = column;
    if ((point -= weight) < 0) break;
  }
  p.ids[blockIdx.x] = id;
  p.logprobs[blockIdx.x] = (row[id] - highest) * factor / kLog2E - logf(total);
}

struct Sweep {
  float others = 0;   // the sum of 2^x, less the target's
  float moment = 0;   // the sum of x * 2^x, likewise
  float highest = 0;  // of x
};

// x is a logit less `base`, in bits. The slope gets 2^x.
__device__ Sweep SweepRow(const ScoreTargets& p, int target, float base) {
  __shared__ float warps[3][kWarps];
  const int64_t start = int64_t{blockIdx.x} * p.vocab;
  const float factor = kLog2E / p.temperature;
  Sweep own;
  for (int column = 8 * threadIdx.x; column < p.vocab; column += kWarps * kWarpColumns) {
    Floats x = LoadLogits(p.logits + start, column, p.vocab);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float bits = fmaxf((x[i] - base) * factor, kLowestScore);
      // fmaxf drops a NaN, which must reach the sum.
      x[i] = column + i == target ? 0 : Exp2((x[i] - base) * factor);
      own.others += x[i];
      own.moment += x[i] * bits;
      own.highest = fmaxf(own.highest, bits);
    }
    if (p.slope == nullptr) continue;
    if (p.vocab % 8 == 0) {
      Store(x, p.slope + start + column);
      continue;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (column + i < p.vocab) p.slope[start + column + i].bits = PackPair(x[i], 0);
    }
  }
  own = {LaneSum(own.others), LaneSum(own.moment), LaneMax(own.highest)};
  __syncthreads();
  if (Lane() == 0) {
    warps[0][Warp()] = own.others;
    warps[1][Warp()] = own.moment;
    warps[2][Warp()] = own.highest;
  }
  __syncthreads();
  return {LaneSum(warps[0][Lane()]), LaneSum(warps[1][Lane()]), LaneMax(warps[2][Lane()])};
}

// The gradient needs the sum over the row, which is known only at its end. So the sweep writes it
// unnormalised, measured from the target's logit, and the caller scales what it makes of it.
__global__ void __launch_bounds__(32 * kWarps, kResidentBlocks) Score(ScoreTargets p) {
  AwaitEarlierKernels();
  // A target so unlikely is rare, and takes a second sweep to keep the sums in range.
  constexpr float kMostBits = 32;
  const int row = blockIdx.x;
  const auto target = static_cast<int>(p.targets[row]);
  const int64_t at = int64_t{row} * p.vocab + target;
  float target_bits = 0;
  Sweep sweep;
#pragma unroll 1
  for (int attempt = 0; attempt < 2; ++attempt) {
    sweep = SweepRow(p, target, p.logits[at] - target_bits * p.temperature / kLog2E);
    if (attempt == 1 || sweep.highest <= kMostBits) break;
    target_bits = -sweep.highest;
  }
  if (threadIdx.x != 0) return;
  const float own = Exp2(target_bits);
  const float total = sweep.others + own;
  p.logprobs[row] = target_bits / kLog2E - logf(total);
  p.entropy[row] = logf(total) - (sweep.moment + own * target_bits) / total / kLog2E;
  if (p.slope == nullptr) return;
  p.slope[at].bits = PackPair(-sweep.others, 0);
  p.slope_scale[row] = -1 / (total * p.temperature);
}

}  // namespace

cudaError_t Run(const SampleTokens& p, cudaStream_t stream) {
  return Launch<Sample>(p.rows, 32 * kWarps, stream, p);
}

cudaError_t Run(const ScoreTargets& p, cudaStream_t stream) {
  return Launch<Score>(p.rows, 32 * kWarps, stream, p);
}

}  // namespace hone::gpu
