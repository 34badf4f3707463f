#include "common/kernels/cuda/library_attention.h"

#include <algorithm>
#include <array>

namespace hone::gpu {
namespace {

class Flash : public SpanAttention {
 public:
  Attended Forward(const Qkv& in, const SpanPairs& pairs) const override {
    // With one query a span it takes a path for decoding, which lays its results out differently.
    const auto result = at::_flash_attention_forward(
        in.q, in.k, in.v, pairs.queries.device_offsets, pairs.keys.device_offsets,
        std::max(pairs.queries.longest, 2), pairs.keys.longest, /*dropout_p=*/0, pairs.causal,
        /*return_debug_mask=*/false);
    return {std::get<0>(result).contiguous(), std::get<1>(result).contiguous()};
  }

  Qkv Backward(const Tensor& grad, const Qkv& in, const Attended& merged,
               const SpanPairs& pairs) const override {
    const Tensor unused_rng = at::empty({2}, grad.options().dtype(at::kUInt64));
    const auto [q, k, v] = at::_flash_attention_backward(
        grad, in.q, in.k, in.v, merged.out, merged.lse.contiguous(), pairs.queries.device_offsets,
        pairs.keys.device_offsets, pairs.queries.longest, pairs.keys.longest, /*dropout_p=*/0,
        pairs.causal, unused_rng, unused_rng);
    return {q, k, v};
  }
};

// ATen's variable-length cuDNN operator builds its plan again at every call, so it is not used.
class Cudnn : public SpanAttention {
 public:
  Attended Forward(const Qkv& in, const SpanPairs& pairs) const override {
    if (HasLoneToken(pairs)) return FlashSpans().Forward(in, pairs);
    std::vector<Tensor> out;
    std::vector<Tensor> lse;
    for (int64_t i = 0; i < pairs.queries.count(); ++i) {
      const auto result = at::_scaled_dot_product_cudnn_attention(
          Dense(in.q, pairs.queries, i), Dense(in.k, pairs.keys, i), Dense(in.v, pairs.keys, i),
          /*attn_bias=*/{}, /*compute_log_sumexp=*/true, /*dropout_p=*/0, pairs.causal);
      out.push_back(Packed(std::get<0>(result)));
      lse.push_back(std::get<1>(result).reshape({in.q.size(1), -1}));
    }
    return {at::cat(out).contiguous(), at::cat(lse, 1)};
  }

  Qkv Backward(const Tensor& grad, const Qkv& in, const Attended& merged,
               const SpanPairs& pairs) const override {
    if (HasLoneToken(pairs)) return FlashSpans().Backward(grad, in, merged, pairs);
    const Tensor unused_rng = at::empty({}, grad.options().dtype(at::kLong));
    std::array<std::vector<Tensor>, 3> grads;
    for (int64_t i = 0; i < pairs.queries.count(); ++i) {
      const Tensor q = Dense(in.q, pairs.queries, i);
      const Tensor k = Dense(in.k, pairs.keys, i);
      const Tensor lse = pairs.queries.Slice(merged.lse, i, /*dim=*/1).contiguous();
      const auto [grad_q, grad_k, grad_v] = at::_scaled_dot_product_cudnn_attention_backward(
          Dense(grad, pairs.queries, i), q, k, Dense(in.v, pairs.keys, i),
          Dense(merged.out, pairs.queries, i), lse.view({1, lse.size(0), -1, 1}), unused_rng,
          unused_rng, /*attn_bias=*/{}, /*cum_seq_q=*/{}, /*cum_seq_k=*/{}, q.size(2), k.size(2),
          /*dropout_p=*/0, pairs.causal);
      grads[0].push_back(Packed(grad_q));
      grads[1].push_back(Packed(grad_k));
      grads[2].push_back(Packed(grad_v));
    }
    return {at::cat(grads[0]).contiguous(), at::cat(grads[1]).contiguous(),
            at::cat(grads[2]).contiguous()};
  }

 private:
  // cuDNN has no backward kernel for those.
  static bool HasLoneToken(const SpanPairs& pairs) {
    const auto lone = [](const Spans& spans) {
      return std::ranges::adjacent_find(spans.offsets, [](int32_t begin, int32_t end) {
               return end - begin == 1;
             }) != spans.offsets.end();
    };
    return lone(pairs.queries) || lone(pairs.keys);
  }

  // [1, heads, tokens, dim]
  static Tensor Dense(const Tensor& x, const Spans& spans, int64_t index) {
    return spans.Slice(x, index).contiguous().unsqueeze(0).transpose(1, 2);
  }
  static Tensor Packed(const Tensor& x) { return x[0].transpose(0, 1); }
};

}  // namespace

const SpanAttention& FlashSpans() {
  static const Flash flash;
  return flash;
}

const SpanAttention& CudnnSpans() {
  static const Cudnn cudnn;
  return cudnn;
}

}  // namespace hone::gpu
