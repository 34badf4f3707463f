// The tensor operations that a decoder is made of, forward and backward.
//
// reference/ states each one in ATen, for any device. cpu/ and cuda/ override the ones that they
// do faster. Nothing here uses autograd. The last dimension of every tensor is contiguous.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "common/kernels/grouped_matrix.h"
#include "common/kernels/layouts.h"
#include "common/kernels/matrix.h"

namespace hone {

struct Nf4Weight;

struct Weight {
  Tensor value;  // undefined if the model has no such weight
  Tensor grad;   // fp32, added to by backward passes; undefined if frozen
};

struct RmsNorm {
  Weight weight;
  float epsilon = 0;
  float offset = 0;  // it multiplies by offset + weight
};

struct Normed {
  Tensor sum;     // [tokens, hidden]
  Tensor normed;  // [tokens, hidden]
};

struct Qkv {
  Tensor q;     // [tokens, heads, dim]
  Tensor k;     // [tokens, kv_heads, dim]
  Tensor v;     // [tokens, kv_heads, dim]
  Tensor gate;  // as q, of a gated layout; attention ignores it
};

struct HeadLayout {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t dim = 0;
  RmsNorm q_norm;  // per head, before RoPE, if its weight is defined
  RmsNorm k_norm;
  bool gated = false;  // each head of q is followed by as many values of its gate
};

// It turns the first values of a head, which may be fewer than all.
struct Rotation {
  Tensor cos;  // [tokens, rotated / 2], fp32
  Tensor sin;
};

struct KvPages {
  Tensor keys;  // [slots, kv_heads, dim]
  Tensor values;
  Tensor scales;  // for an FP8 cache: [slots, kv_heads, 2], fp32, of the key and the value
};

struct AttentionShape {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t dim = 0;
  at::Device device = at::kCPU;
};

struct Attended {
  Tensor out;  // [tokens, heads, dim]
  Tensor lse;  // [heads, tokens], fp32: the log-sum-exp of each query's scores
};

// Attention over a forest of segments. It is planned once, and run by every layer.
class PackedAttention {
 public:
  virtual ~PackedAttention() = default;
  virtual Attended Forward(const Qkv& in) const = 0;
  virtual Qkv Backward(const Tensor& grad, const Qkv& in, const Attended& result) const = 0;
};

// Attention over the KV cache, which already holds the queries' own keys. A decode step's reads
// each prompt once for its whole group.
class PagedAttention {
 public:
  virtual ~PagedAttention() = default;
  virtual Tensor Forward(const Tensor& q, const KvPages& cache) const = 0;
};

// One whose plan is replaced in place, so that a recorded Forward stays right.
class ReplayableAttention : public PagedAttention {
 public:
  // For queries of that many rows. Those past the groups' get zeros.
  virtual void Plan(std::span<const PagedGroup> groups, int32_t rows) = 0;
};

// Gated DeltaNet. Its input is [tokens, q | k | v | z | b | a], and q, k and v are its channels.
struct DeltaLayout {
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  Weight convolution;  // [channels, 1, width]
  Weight decay_log;    // [value_heads]
  Weight step_bias;

  int64_t values() const { return value_heads * value_dim; }
  int64_t channels() const { return 2 * key_heads * key_dim + values(); }
  int64_t history() const { return convolution.value.size(2) - 1; }
};

// What a recurrent layer has made of all the tokens so far. It cannot be taken back to an earlier
// one.
struct RecurrentState {
  Tensor matrices;  // [slots, value_heads, key_dim, value_dim], fp32
  Tensor history;   // [slots, width - 1, channels]: the convolution's last inputs
};

// For each segment, extension or decoded row: where its recurrent state starts, and where it is
// left. Both are int64. No slot is written twice, or written and also read by another, but for
// the padding's.
struct StateSlots {
  Tensor from;  // undefined for segments, which start from their parents' ends, or from zero
  Tensor to;
};

// Records the work that a function queues on the device, to queue it again with one call. Its
// recordings share their temporary memory, so they must run one after another.
class Recorder {
 public:
  virtual ~Recorder() = default;
  virtual std::function<void()> Record(const std::function<void()>& work) = 0;
};

// Of softmax(logits / temperature).
struct TokenScores {
  Tensor logprobs;  // [tokens], fp32
  Tensor entropy;
  // A log-prob's gradient by its logits is its row of `slope` times its `slope_scale`.
  Tensor slope;        // [tokens, vocab]
  Tensor slope_scale;  // [tokens], fp32
};

struct SampledTokens {
  Tensor ids;       // [rows], int64
  Tensor logprobs;  // [rows], fp32
};

// Flat buffers of one size. All are fp32, but `value` may be of another type.
struct AdamWState {
  Tensor master;
  Tensor grad;
  Tensor first_moment;
  Tensor second_moment;
  Tensor value;
};

// What turns the bytes of 8-bit moments into numbers. reference/moment_codes.h has the format.
struct MomentScales {
  Tensor first_absmax;  // [blocks], fp32
  Tensor second_absmax;
  Tensor tables;  // MomentTables() on the device
};

struct AdamWStep {
  int64_t step = 0;  // from 1
  double lr = 0;
  double beta1 = 0;
  double beta2 = 0;
  double weight_decay = 0;
  double epsilon = 0;
  double grad_scale = 1;
};

// Stateless, and safe to share between threads.
class Kernels {
 public:
  virtual ~Kernels() = default;

  // a [m, k] times b [k, n]. Either may be a transposed view. `out` has their type or is fp32.
  virtual void MatMul(const Tensor& a, const Tensor& b, const Tensor& out,
                      ProductMode mode) const = 0;
  // A matrix that follows changes to `weight`.
  virtual std::unique_ptr<Matrix> ViewMatrix(Tensor weight) const = 0;
  // A matrix that never changes, and so may be rearranged for speed.
  virtual std::unique_ptr<Matrix> FreezeMatrix(Tensor weight) const = 0;
  // Either of those, for a decoder layer. It may be quantized, or have room to be stacked.
  virtual std::unique_ptr<Matrix> LayerMatrix(Tensor weight, bool frozen) const = 0;
  // weights: [experts, rows, columns].
  virtual std::unique_ptr<GroupedMatrix> GroupMatrices(Tensor weights, GroupedUse use) const = 0;
  // weight [rows, columns] in NF4 with double quantization, as bitsandbytes makes it.
  virtual Nf4Weight Quantize(const Tensor& weight) const = 0;
  // Those modules, one above another, for inputs of that type.
  virtual std::unique_ptr<Matrix> QuantizedMatrix(std::span<const Nf4Weight> modules,
                                                  at::ScalarType type) const = 0;
  // Whether a Projected may leave its bias, and a term of that rank, to the kernels below.
  virtual bool FinishesProjections(int64_t rank) const = 0;

  // The gradients that the next three pairs return may have unused room after each row.

  // sum = residual + delta, where `delta` may be undefined; normed = RMSNorm(sum).
  virtual Normed AddRmsNorm(const Tensor& residual, const Projected& delta,
                            const RmsNorm& norm) const = 0;
  // The gradient of `sum`: through the norm, plus `grad_sum` if that is defined.
  virtual Tensor AddRmsNormBackward(const Tensor& grad_normed, const Tensor& grad_sum,
                                    const Tensor& sum, const RmsNorm& norm) const = 0;

  // Splits fused [tokens, q | k | v], and norms and rotates q and k.
  virtual Qkv SplitQkv(const Projected& fused, const HeadLayout& layout,
                       const Rotation& rotation) const = 0;
  virtual Tensor SplitQkvBackward(const Qkv& grad, const Projected& fused, const HeadLayout& layout,
                                  const Rotation& rotation) const = 0;

  // silu(gate) * up, of [tokens, gate | up].
  virtual Tensor SwiGlu(const Projected& gate_up) const = 0;
  virtual Tensor SwiGluBackward(const Tensor& grad, const Projected& gate_up) const = 0;

  virtual std::unique_ptr<PackedAttention> PlanPacked(std::span<const PackedSegment> segments,
                                                      const AttentionShape& shape) const = 0;
  virtual std::unique_ptr<PagedAttention> PlanPaged(std::span<const PagedGroup> groups,
                                                    const AttentionShape& shape) const = 0;
  virtual std::unique_ptr<PagedAttention> PlanExtended(std::span<const PagedExtension> extensions,
                                                       const AttentionShape& shape) const = 0;
  // For up to that many rows and pages. Null if there is no such kernel for this shape.
  virtual std::unique_ptr<ReplayableAttention> ReservePaged(int32_t rows, int32_t pages,
                                                            const AttentionShape& shape) const = 0;
  // Null if the device cannot record.
  virtual std::unique_ptr<Recorder> NewRecorder() const = 0;
  // slots: [tokens], int64.
  virtual void StoreKv(const Qkv& in, const Tensor& slots, const KvPages& cache) const = 0;
  virtual Qkv SplitAndStoreQkv(const Projected& fused, const HeadLayout& layout,
                               const Rotation& rotation, const Tensor& slots,
                               const KvPages& cache) const = 0;

  // One token of each sequence: [rows, value_heads, value_dim]. reference/delta_chunks.h takes
  // many.
  virtual Tensor DeltaStep(const Tensor& input, const DeltaLayout& layout,
                           const RecurrentState& state, const StateSlots& slots) const = 0;

  // logits: [tokens, vocab], fp32. targets: [tokens], int64. Given a type, it also makes the slope,
  // and may overwrite the logits.
  virtual TokenScores ScoreTokens(const Tensor& logits, const Tensor& targets, float temperature,
                                  std::optional<at::ScalarType> slope_type) const = 0;
  // Takes the token whose stretch of the cumulative distribution holds the row's uniform number.
  // Temperature 0 takes the likeliest token, with its log-prob at temperature 1.
  virtual SampledTokens Sample(const Tensor& logits, const Tensor& temperatures,
                               const Tensor& uniforms) const = 0;
  // Replaces those rows of `sampled`. The log-probs stay those of the whole vocabulary.
  virtual void SampleNarrowly(const Tensor& logits, std::span<const NarrowDraw> draws,
                              const SampledTokens& sampled) const = 0;

  // Of flat fp32 buffers. It waits for the device.
  virtual double SumOfSquares(std::span<const Tensor> buffers) const = 0;
  // Also refreshes `value` and clears the gradient.
  virtual void AdamW(const AdamWState& state, const AdamWStep& step) const = 0;
  // The same, with moments of one byte a value.
  virtual void AdamW8Bit(const AdamWState& state, const MomentScales& scales,
                         const AdamWStep& step) const = 0;
};

// The whole output in its own type, for a reader that is none of those kernels. It uses up `y`.
inline Tensor Settled(const Kernels& kernels, const Projected& y) {
  if (y.bias.defined()) y.value.add_(y.bias);
  int64_t first_rank = 0;
  for (const auto& [first_output, b] : y.modules) {
    kernels.MatMul(y.low_rank.narrow(1, first_rank, b.size(1)), b.t(),
                   y.value.narrow(1, first_output, b.size(0)), {y.scale, true});
    first_rank += b.size(1);
  }
  return y.value;
}

// Host memory that the device can copy to or from while the host goes on.
inline Tensor StagingBuffer(int64_t size, at::ScalarType type, at::Device device) {
  return at::empty({size}, at::dtype(type).pinned_memory(!device.is_cpu()));
}

template <typename T>
Tensor ToDevice(const std::vector<T>& values, at::Device device) {
  const Tensor staged =
      StagingBuffer(std::ssize(values), c10::CppTypeToScalarType<T>::value, device);
  std::ranges::copy(values, staged.data_ptr<T>());
  return staged.to(device, /*non_blocking=*/true);
}

}  // namespace hone
