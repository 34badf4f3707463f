// The tensor operations that a decoder is made of, forward and backward.
//
// reference/ states each one in ATen, for any device. cpu/ and cuda/ override the ones that they
// do faster. Nothing here uses autograd. The last dimension of every tensor is contiguous.
#pragma once

#include <ATen/ATen.h>

#include <memory>
#include <span>

#include "common/kernels/layouts.h"

namespace hone {

using at::Tensor;

struct Weight {
  Tensor value;  // undefined if the model has no such weight
  Tensor grad;   // fp32, added to by backward passes; undefined if frozen
};

// out = scale * product, or out += scale * product.
struct ProductMode {
  float scale = 1;
  bool accumulate = false;
};

// The matrix W [rows, columns] of a linear layer, in whatever form suits the device.
class Matrix {
 public:
  virtual ~Matrix() = default;
  // x [tokens, columns] times W^T. `out` has x's type or is fp32.
  virtual void Apply(const Tensor& x, const Tensor& out, ProductMode mode) const = 0;
  // grad [tokens, rows] times W.
  virtual void ApplyTransposed(const Tensor& grad, const Tensor& out, ProductMode mode) const = 0;
  virtual Tensor Rows(const Tensor& ids) const = 0;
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

// One decode step's attention, which reads each prompt once for its whole group.
class PagedAttention {
 public:
  virtual ~PagedAttention() = default;
  virtual Tensor Forward(const Tensor& q, const KvPages& cache) const = 0;
};

// Each is [tokens], fp32, of softmax(logits / temperature).
struct TokenScores {
  Tensor logprobs;
  Tensor entropy;
  Tensor lse;
};

struct SampledTokens {
  Tensor ids;       // [rows], int64
  Tensor logprobs;  // [rows], fp32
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

  // sum = residual + delta, where `delta` may be undefined; normed = RMSNorm(sum).
  virtual Normed AddRmsNorm(const Tensor& residual, const Tensor& delta,
                            const RmsNorm& norm) const = 0;
  // The gradient of `sum`: through the norm, plus `grad_sum` if that is defined.
  virtual Tensor AddRmsNormBackward(const Tensor& grad_normed, const Tensor& grad_sum,
                                    const Tensor& sum, const RmsNorm& norm) const = 0;

  // Splits fused [tokens, (heads + 2 * kv_heads) * dim], and norms and rotates q and k.
  virtual Qkv SplitQkv(const Tensor& fused, const HeadLayout& layout,
                       const Rotation& rotation) const = 0;
  virtual Tensor SplitQkvBackward(const Qkv& grad, const Tensor& fused, const HeadLayout& layout,
                                  const Rotation& rotation) const = 0;

  // silu(gate) * up, of [tokens, gate | up].
  virtual Tensor SwiGlu(const Tensor& gate_up) const = 0;
  virtual Tensor SwiGluBackward(const Tensor& grad, const Tensor& gate_up) const = 0;

  virtual std::unique_ptr<PackedAttention> PlanPacked(std::span<const PackedSegment> segments,
                                                      at::Device device) const = 0;
  virtual std::unique_ptr<PagedAttention> PlanPaged(std::span<const PagedGroup> groups,
                                                    at::Device device) const = 0;
  // slots: [tokens], int64.
  virtual void StoreKv(const Qkv& in, const Tensor& slots, const KvPages& cache) const = 0;

  // logits: [tokens, vocab], fp32. targets: [tokens], int64.
  virtual TokenScores ScoreTokens(const Tensor& logits, const Tensor& targets,
                                  float temperature) const = 0;
  // The gradient of the logits, in `dtype`, from that of the log-probs. It overwrites `logits`.
  virtual Tensor ScoreTokensBackward(const Tensor& grad, const Tensor& logits,
                                     const Tensor& targets, const Tensor& lse, float temperature,
                                     at::ScalarType dtype) const = 0;
  // Takes the token whose stretch of the cumulative distribution holds the row's uniform number.
  // Temperature 0 takes the likeliest token, with its log-prob at temperature 1.
  virtual SampledTokens Sample(const Tensor& logits, const Tensor& temperatures,
                               const Tensor& uniforms) const = 0;
};

template <typename T>
Tensor ToDevice(const std::vector<T>& values, at::Device device) {
  return at::tensor(at::ArrayRef<T>(values), at::dtype<T>()).to(device, /*non_blocking=*/true);
}

}  // namespace hone
