// The tensor operations that a decoder is made of, forward and backward.
//
// reference/ states each one in ATen, for any device. cpu/ and cuda/ override the ones that they
// do faster. Nothing here uses autograd. The last dimension of every tensor is contiguous.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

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
};

struct Normed {
  Tensor sum;     // [tokens, hidden]
  Tensor normed;  // [tokens, hidden]
};

struct Qkv {
  Tensor q;  // [tokens, heads, dim]
  Tensor k;  // [tokens, kv_heads, dim]
  Tensor v;  // [tokens, kv_heads, dim]
};

struct HeadLayout {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t dim = 0;
  RmsNorm q_norm;  // per head, before RoPE, if its weight is defined
  RmsNorm k_norm;
};

struct Rotation {
  Tensor cos;  // [tokens, dim / 2], fp32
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

  // Splits fused [tokens, (heads + 2 * kv_heads) * dim], and norms and rotates q and k.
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
