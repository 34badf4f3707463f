#include "common/kernels/reference/span_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace hone {
namespace {

// [tokens, some heads, dim] to fp32 [heads, tokens, dim].
Tensor ByHead(const Tensor& x, int64_t heads) {
  return x.to(at::kFloat).repeat_interleave(heads / x.size(1), 1).transpose(0, 1);
}

// The inverse of ByHead for gradients, which adds up the query heads of each KV head.
Tensor ByToken(const Tensor& x, int64_t heads) {
  return x.unflatten(0, {heads, -1}).sum(1).transpose(0, 1);
}

Tensor Scores(const Tensor& q, const Tensor& k, bool causal) {
  const Tensor scores = at::matmul(q, k.mT()) / std::sqrt(q.size(-1));
  if (!causal) return scores;
  const Tensor future = at::ones({q.size(1), k.size(1)}, q.options().dtype(at::kBool)).triu(1);
  return scores.masked_fill(future, -std::numeric_limits<float>::infinity());
}

Attended Merge(const Attended& a, const Attended& b) {
  const Tensor share_of_b = at::sigmoid(b.lse - a.lse).t().unsqueeze(-1);
  return {at::addcmul(a.out * (1 - share_of_b), b.out, share_of_b).to(a.out.scalar_type()),
          at::logaddexp(a.lse, b.lse)};
}

void Upload(SpanPairs& pairs, at::Device device) {
  pairs.queries.device_offsets = ToDevice(pairs.queries.offsets, device);
  pairs.keys.device_offsets = ToDevice(pairs.keys.offsets, device);
}

class PackedSpans : public PackedAttention {
 public:
  PackedSpans(const SpanAttention& attention, std::span<const PackedSegment> segments,
              at::Device device)
      : attention_(attention) {
    own_.causal = true;
    int32_t deepest = 0;
    for (const PackedSegment& segment : segments) {
      own_.queries.Add(segment.end - segment.begin);
      own_.keys.Add(segment.end - segment.begin);
      deepest = std::max(deepest, segment.depth);
    }
    Upload(own_, device);
    for (int32_t depth = 0; depth < deepest; ++depth) {
      levels_.push_back(PlanLevel(segments, depth, device));
    }
  }

  Attended Forward(const Qkv& in) const override {
    Attended result = attention_.Forward(in, own_);
    for (const Level& level : levels_) {
      attention_.MergeInto(result, level.query_rows,
                           attention_.Forward(level.Select(in), level.pairs));
    }
    return result;
  }

  Qkv Backward(const Tensor& grad, const Qkv& in, const Attended& result) const override {
    Qkv total = attention_.Backward(grad, in, result, own_);
    for (const Level& level : levels_) {
      const Qkv part = attention_.Backward(grad.index_select(0, level.query_rows), level.Select(in),
                                           level.Select(result), level.pairs);
      total.q.index_add_(0, level.query_rows, part.q);
      total.k.index_add_(0, level.key_rows, part.k);
      total.v.index_add_(0, level.key_rows, part.v);
    }
    return total;
  }

 private:
  // The segments of one depth as keys, and their descendants as queries.
  struct Level {
    SpanPairs pairs;
    Tensor query_rows;
    Tensor key_rows;

    Qkv Select(const Qkv& all) const {
      return {all.q.index_select(0, query_rows), all.k.index_select(0, key_rows),
              all.v.index_select(0, key_rows)};
    }
    Attended Select(const Attended& all) const {
      return {all.out.index_select(0, query_rows), all.lse.index_select(1, query_rows)};
    }
  };

  static Level PlanLevel(std::span<const PackedSegment> segments, int32_t depth,
                         at::Device device) {
    SpanPairs pairs;
    std::vector<int64_t> query_rows;
    std::vector<int64_t> key_rows;
    for (const PackedSegment& segment : segments) {
      if (segment.depth != depth || segment.subtree_end == segment.end) continue;
      pairs.keys.Add(segment.end - segment.begin);
      pairs.queries.Add(segment.subtree_end - segment.end);
      for (int32_t row = segment.begin; row < segment.subtree_end; ++row) {
        (row < segment.end ? key_rows : query_rows).push_back(row);
      }
    }
    Upload(pairs, device);
    return {std::move(pairs), ToDevice(query_rows, device), ToDevice(key_rows, device)};
  }

  const SpanAttention& attention_;
  SpanPairs own_;
  std::vector<Level> levels_;
};

// ATen's attention has no page table, so keys are gathered first.
class GatheredSpans {
 public:
  explicit GatheredSpans(bool causal = false) { pairs_.causal = causal; }

  void AddKeys(const PagedTokens& keys, int32_t begin, int32_t end) {
    for (int32_t token = begin; token < end; ++token) slots_.push_back(keys.Slot(token));
  }
  // That many queries attend to the keys added since the last span.
  void EndSpan(int32_t queries) {
    pairs_.queries.Add(queries);
    pairs_.keys.Add(keys() - pairs_.keys.offsets.back());
  }
  void Add(int32_t queries, const PagedTokens& keys) {
    AddKeys(keys, 0, keys.length);
    EndSpan(queries);
  }
  void SendTo(at::Device device) {
    Upload(pairs_, device);
    device_slots_ = ToDevice(slots_, device);
  }

  int32_t queries() const { return pairs_.queries.offsets.back(); }
  int32_t keys() const { return static_cast<int32_t>(slots_.size()); }

  Attended Forward(const SpanAttention& attention, const Tensor& q, const KvPages& cache) const {
    const auto gather = [&](const Tensor& pool, int which) {
      if (!cache.scales.defined()) return pool.index_select(0, device_slots_);
      const Tensor bytes = pool.view(at::kByte).index_select(0, device_slots_);
      const Tensor scales = cache.scales.index_select(0, device_slots_).narrow(2, which, 1);
      return (bytes.view(pool.scalar_type()).to(at::kFloat) * scales).to(q.scalar_type());
    };
    return attention.Forward({q, gather(cache.keys, 0), gather(cache.values, 1)}, pairs_);
  }

 private:
  SpanPairs pairs_;
  std::vector<int64_t> slots_;
  Tensor device_slots_;
};

class PagedSpans : public PagedAttention {
 public:
  PagedSpans(const SpanAttention& attention, std::span<const PagedGroup> groups, at::Device device)
      : attention_(attention) {
    for (const PagedGroup& group : groups) {
      prompts_.Add(static_cast<int32_t>(group.sequences.size()), group.prompt);
      for (const PagedTokens& sequence : group.sequences) own_.Add(1, sequence);
    }
    prompts_.SendTo(device);
    own_.SendTo(device);
  }

  Tensor Forward(const Tensor& q, const KvPages& cache) const override {
    return Merge(prompts_.Forward(attention_, q, cache), own_.Forward(attention_, q, cache)).out;
  }

 private:
  const SpanAttention& attention_;
  GatheredSpans prompts_;
  GatheredSpans own_;
};

class ExtendedSpans : public PagedAttention {
 public:
  ExtendedSpans(const SpanAttention& attention, std::span<const PagedExtension> extensions,
                at::Device device)
      : attention_(attention) {
    for (const auto& [prompt, own, rows] : extensions) {
      if (batches_.empty() || batches_.back().past.keys() >= kBatchKeys) batches_.emplace_back();
      Batch& batch = batches_.back();
      batch.past.AddKeys(prompt, 0, prompt.length);
      batch.past.AddKeys(own, 0, own.length - rows);
      batch.past.EndSpan(rows);
      batch.fresh.AddKeys(own, own.length - rows, own.length);
      batch.fresh.EndSpan(rows);
    }
    for (Batch& batch : batches_) {
      batch.past.SendTo(device);
      batch.fresh.SendTo(device);
    }
  }

  Tensor Forward(const Tensor& q, const KvPages& cache) const override {
    std::vector<Tensor> out;
    int64_t row = 0;
    for (const auto& [past, fresh] : batches_) {
      const Tensor queries = q.narrow(0, row, past.queries());
      out.push_back(
          Merge(past.Forward(attention_, queries, cache), fresh.Forward(attention_, queries, cache))
              .out);
      row += past.queries();
    }
    return at::cat(out).contiguous();
  }

 private:
  // It bounds the memory of the gathered copies.
  static constexpr int32_t kBatchKeys = 1 << 15;

  struct Batch {
    GatheredSpans past = GatheredSpans(/*causal=*/false);
    GatheredSpans fresh = GatheredSpans(/*causal=*/true);
  };

  const SpanAttention& attention_;
  std::vector<Batch> batches_;
};

}  // namespace

void Spans::Add(int32_t length) {
  offsets.push_back(offsets.back() + length);
  longest = std::max(longest, length);
}

Attended SpanAttention::Forward(const Qkv& in, const SpanPairs& pairs) const {
  const int64_t heads = in.q.size(1);
  std::vector<Tensor> out;
  std::vector<Tensor> lse;
  for (int64_t i = 0; i < pairs.queries.count(); ++i) {
    const Tensor scores = Scores(ByHead(pairs.queries.Slice(in.q, i), heads),
                                 ByHead(pairs.keys.Slice(in.k, i), heads), pairs.causal);
    const Tensor v = ByHead(pairs.keys.Slice(in.v, i), heads);
    out.push_back(at::matmul(scores.softmax(-1), v).transpose(0, 1));
    lse.push_back(scores.logsumexp(-1));
  }
  return {at::cat(out).to(in.q.scalar_type()).contiguous(), at::cat(lse, 1)};
}

Qkv SpanAttention::Backward(const Tensor& grad, const Qkv& in, const Attended& merged,
                            const SpanPairs& pairs) const {
  const int64_t heads = in.q.size(1);
  const auto empty = [](const Tensor& x) { return at::empty(x.sizes(), x.options()); };
  Qkv result = {empty(in.q), empty(in.k), empty(in.v)};
  for (int64_t i = 0; i < pairs.queries.count(); ++i) {
    const auto queries = [&](const Tensor& x) { return ByHead(pairs.queries.Slice(x, i), heads); };
    const Tensor q = queries(in.q);
    const Tensor g = queries(grad);
    const Tensor k = ByHead(pairs.keys.Slice(in.k, i), heads);
    const Tensor v = ByHead(pairs.keys.Slice(in.v, i), heads);
    const Tensor lse = pairs.queries.Slice(merged.lse, i, /*dim=*/1).unsqueeze(-1);
    const Tensor p = (Scores(q, k, pairs.causal) - lse).exp();
    const Tensor mean = (g * queries(merged.out)).sum(-1, /*keepdim=*/true);
    const Tensor grad_scores = p * (at::matmul(g, v.mT()) - mean) / std::sqrt(q.size(-1));
    pairs.queries.Slice(result.q, i).copy_(at::matmul(grad_scores, k).transpose(0, 1));
    pairs.keys.Slice(result.k, i).copy_(ByToken(at::matmul(grad_scores.mT(), q), in.k.size(1)));
    pairs.keys.Slice(result.v, i).copy_(ByToken(at::matmul(p.mT(), g), in.k.size(1)));
  }
  return result;
}

void SpanAttention::MergeInto(const Attended& total, const Tensor& rows,
                              const Attended& part) const {
  const Attended merged =
      Merge({total.out.index_select(0, rows), total.lse.index_select(1, rows)}, part);
  total.out.index_copy_(0, rows, merged.out);
  total.lse.index_copy_(1, rows, merged.lse);
}

std::unique_ptr<PackedAttention> PlanPackedSpans(const SpanAttention& attention,
                                                 std::span<const PackedSegment> segments,
                                                 at::Device device) {
  return std::make_unique<PackedSpans>(attention, segments, device);
}

std::unique_ptr<PagedAttention> PlanPagedSpans(const SpanAttention& attention,
                                               std::span<const PagedGroup> groups,
                                               at::Device device) {
  return std::make_unique<PagedSpans>(attention, groups, device);
}

std::unique_ptr<PagedAttention> PlanExtendedSpans(const SpanAttention& attention,
                                                  std::span<const PagedExtension> extensions,
                                                  at::Device device) {
  return std::make_unique<ExtendedSpans>(attention, extensions, device);
}

}  // namespace hone
