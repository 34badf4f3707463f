#include "common/kernels/cpu/attention.h"

#include <algorithm>
#include <vector>

#include "common/kernels/cpu/attention_tile.h"
#include "common/kernels/cpu/rows.h"

namespace hone::cpu {
namespace {

// x: [tokens, heads, dim].
HeadRows Head(const Tensor& x, int64_t head) {
  return {x.data_ptr<float>() + head * x.stride(1), x.stride(0)};
}

void Clear(HeadRows rows, int64_t begin, int64_t end, int64_t dim) {
  for (int64_t row = begin; row < end; ++row) std::fill_n(rows.From(row).data, dim, 0.0F);
}

class PackedTiles : public PackedAttention {
 public:
  explicit PackedTiles(std::span<const PackedSegment> segments) {
    for (const PackedSegment& segment : segments) {
      if (segment.depth == 0) trees_.push_back({segment.begin, segment.subtree_end});
      AddTiles(segment, trees_.back().tiles);
    }
  }

  Attended Forward(const Qkv& in) const override {
    const int64_t heads = in.q.size(1);
    const int64_t dim = in.q.size(2);
    const Attended result = {at::empty(in.q.sizes(), in.q.options()),
                             at::empty({heads, in.q.size(0)}, in.q.options())};
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (size_t index = 0; index < trees_.size(); ++index) {
      for (int64_t head = 0; head < heads; ++head) {
        const Tree& tree = trees_[index];
        const HeadRows out = Head(result.out, head);
        float* lse = result.lse.data_ptr<float>() + head * in.q.size(0);
        std::vector<RunningSoftmax> softmax(tree.end - tree.begin);
        Clear(out, tree.begin, tree.end, dim);
        for (const TilePlace& place : tree.tiles) {
          AttendTile(place.In(in, head), &softmax[place.query - tree.begin], out.From(place.query));
        }
        for (int64_t row = tree.begin; row < tree.end; ++row) {
          lse[row] = FinishQuery(softmax[row - tree.begin], dim, out.From(row).data);
        }
      }
    }
    return result;
  }

  Qkv Backward(const Tensor& grad, const Qkv& in, const Attended& result) const override {
    const auto empty = [](const Tensor& x) { return at::empty(x.sizes(), x.options()); };
    const Qkv total = {empty(in.q), empty(in.k), empty(in.v)};
    const int64_t kv_heads = in.k.size(1);
    const int64_t sharing = in.q.size(1) / kv_heads;
    // One thread takes all the query heads of a KV head, since they add to the same gradients.
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (size_t index = 0; index < trees_.size(); ++index) {
      for (int64_t kv_head = 0; kv_head < kv_heads; ++kv_head) {
        const Tree& tree = trees_[index];
        Clear(Head(total.k, kv_head), tree.begin, tree.end, in.q.size(2));
        Clear(Head(total.v, kv_head), tree.begin, tree.end, in.q.size(2));
        for (int64_t head = kv_head * sharing; head < (kv_head + 1) * sharing; ++head) {
          BackwardHead(tree, head, grad, in, result, total);
        }
      }
    }
    return total;
  }

 private:
  struct TilePlace {
    int64_t query, queries, key, keys;

    AttentionTile In(const Qkv& in, int64_t head) const {
      const int64_t kv_head = head / (in.q.size(1) / in.k.size(1));
      return {.q = Head(in.q, head).From(query),
              .k = Head(in.k, kv_head).From(key),
              .v = Head(in.v, kv_head).From(key),
              .queries = queries,
              .keys = keys,
              .dim = in.q.size(2),
              .reach = query - key};
    }
  };

  struct Tree {
    int64_t begin, end;
    std::vector<TilePlace> tiles;
  };

  // Descendants follow their segment, so one causal rule covers its own rows and theirs.
  static void AddTiles(const PackedSegment& segment, std::vector<TilePlace>& tiles) {
    for (int64_t key = segment.begin; key < segment.end; key += kTileKeys) {
      for (int64_t query = key; query < segment.subtree_end; query += kTileQueries) {
        const int64_t queries = std::min(kTileQueries, segment.subtree_end - query);
        const int64_t keys = std::min({kTileKeys, segment.end - key, query + queries - key});
        tiles.push_back({query, queries, key, keys});
      }
    }
  }

  static void BackwardHead(const Tree& tree, int64_t head, const Tensor& grad, const Qkv& in,
                           const Attended& result, const Qkv& total) {
    const int64_t dim = in.q.size(2);
    const int64_t kv_head = head / (in.q.size(1) / in.k.size(1));
    const HeadRows grad_out = Head(grad, head);
    const HeadRows out = Head(result.out, head);
    const float* lse = result.lse.data_ptr<float>() + head * in.q.size(0);
    std::vector<float> mean(tree.end - tree.begin);
    for (int64_t row = tree.begin; row < tree.end; ++row) {
      mean[row - tree.begin] = Dot(grad_out.From(row).data, out.From(row).data, dim);
    }
    Clear(Head(total.q, head), tree.begin, tree.end, dim);
    for (const TilePlace& place : tree.tiles) {
      AttendTileBackward(place.In(in, head), {.out = grad_out.From(place.query),
                                              .lse = lse + place.query,
                                              .mean = &mean[place.query - tree.begin],
                                              .q = Head(total.q, head).From(place.query),
                                              .k = Head(total.k, kv_head).From(place.key),
                                              .v = Head(total.v, kv_head).From(place.key)});
    }
  }

  std::vector<Tree> trees_;
};

class PagedTiles : public PagedAttention {
 public:
  explicit PagedTiles(std::span<const PagedGroup> groups) : groups_(groups.begin(), groups.end()) {
    for (const PagedGroup& group : groups) {
      first_rows_.push_back(first_rows_.back() + static_cast<int64_t>(group.sequences.size()));
    }
  }

  Tensor Forward(const Tensor& q, const KvPages& cache) const override {
    const Tensor out = at::empty(q.sizes(), q.options());
    const int64_t kv_heads = cache.keys.size(1);
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (size_t group = 0; group < groups_.size(); ++group) {
      for (int64_t kv_head = 0; kv_head < kv_heads; ++kv_head) {
        AttendGroup(group, kv_head, q, cache, out);
      }
    }
    return out;
  }

 private:
  // All the queries of a group that share a KV head go through the prompt's pages together.
  void AttendGroup(size_t index, int64_t kv_head, const Tensor& q, const KvPages& cache,
                   const Tensor& out) const {
    const PagedGroup& group = groups_[index];
    const int64_t sequences = first_rows_[index + 1] - first_rows_[index];
    const int64_t sharing = q.size(1) / cache.keys.size(1);
    const int64_t dim = q.size(2);
    std::vector<float> queries(sequences * sharing * dim);
    std::vector<float> sums(queries.size());
    std::vector<RunningSoftmax> softmax(sequences * sharing);
    const HeadRows keys = Head(cache.keys, kv_head);
    const HeadRows values = Head(cache.values, kv_head);

    const auto attend = [&](const PagedTokens& tokens, int64_t begin, int64_t end) {
      for (int32_t token = 0; token < tokens.length; token += kPageTokens) {
        for (int64_t query = begin; query < end; query += kTileQueries) {
          AttendTile({.q = {&queries[query * dim], dim},
                      .k = keys.From(tokens.Slot(token)),
                      .v = values.From(tokens.Slot(token)),
                      .queries = std::min(kTileQueries, end - query),
                      .keys = std::min(kPageTokens, tokens.length - token),
                      .dim = dim},
                     &softmax[query], {&sums[query * dim], dim});
        }
      }
    };

    const HeadRows q_rows = Head(q, kv_head * sharing).From(first_rows_[index]);
    const HeadRows out_rows = Head(out, kv_head * sharing).From(first_rows_[index]);
    for (int64_t i = 0; i < sequences; ++i) {
      std::copy_n(q_rows.From(i).data, sharing * dim, &queries[i * sharing * dim]);
    }
    attend(group.prompt, 0, sequences * sharing);
    for (int64_t i = 0; i < sequences; ++i) {
      attend(group.sequences[i], i * sharing, (i + 1) * sharing);
      for (int64_t query = i * sharing; query < (i + 1) * sharing; ++query) {
        FinishQuery(softmax[query], dim, &sums[query * dim]);
      }
      std::copy_n(&sums[i * sharing * dim], sharing * dim, out_rows.From(i).data);
    }
  }

  std::vector<PagedGroup> groups_;
  std::vector<int64_t> first_rows_ = {0};
};

class ExtendedTiles : public PagedAttention {
 public:
  explicit ExtendedTiles(std::span<const PagedExtension> extensions)
      : extensions_(extensions.begin(), extensions.end()) {
    for (const PagedExtension& each : extensions) {
      first_rows_.push_back(first_rows_.back() + each.rows);
    }
  }

  Tensor Forward(const Tensor& q, const KvPages& cache) const override {
    const Tensor out = at::zeros(q.sizes(), q.options());
    const int64_t heads = q.size(1);
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (size_t index = 0; index < extensions_.size(); ++index) {
      for (int64_t head = 0; head < heads; ++head) {
        const int64_t kv_head = head / (heads / cache.keys.size(1));
        const AttentionTile whole = {.q = Head(q, head).From(first_rows_[index]),
                                     .k = Head(cache.keys, kv_head),
                                     .v = Head(cache.values, kv_head),
                                     .dim = q.size(2)};
        AttendHead(extensions_[index], whole, Head(out, head).From(first_rows_[index]));
      }
    }
    return out;
  }

 private:
  // Page by page as in a decode step, so that a token's result is the same in both.
  static void AttendHead(const PagedExtension& extension, const AttentionTile& whole,
                         HeadRows out) {
    std::vector<RunningSoftmax> softmax(extension.rows);
    // `first` is where the first query stands among the keys.
    const auto attend = [&](const PagedTokens& keys, int64_t first) {
      for (int32_t key = 0; key < keys.length; key += kPageTokens) {
        for (int64_t query = std::max<int64_t>(key - first, 0); query < extension.rows;
             query += kTileQueries) {
          AttendTile({.q = whole.q.From(query),
                      .k = whole.k.From(keys.Slot(key)),
                      .v = whole.v.From(keys.Slot(key)),
                      .queries = std::min(kTileQueries, extension.rows - query),
                      .keys = std::min(kPageTokens, keys.length - key),
                      .dim = whole.dim,
                      .reach = first + query - key},
                     &softmax[query], out.From(query));
        }
      }
    };
    attend(extension.prompt, extension.prompt.length);
    attend(extension.own, extension.own.length - extension.rows);
    for (int32_t row = 0; row < extension.rows; ++row) {
      FinishQuery(softmax[row], whole.dim, out.From(row).data);
    }
  }

  std::vector<PagedExtension> extensions_;
  std::vector<int64_t> first_rows_ = {0};
};

}  // namespace

std::unique_ptr<PackedAttention> PlanPackedTiles(std::span<const PackedSegment> segments) {
  return std::make_unique<PackedTiles>(segments);
}

std::unique_ptr<PagedAttention> PlanPagedTiles(std::span<const PagedGroup> groups) {
  return std::make_unique<PagedTiles>(groups);
}

std::unique_ptr<PagedAttention> PlanExtendedTiles(std::span<const PagedExtension> extensions) {
  return std::make_unique<ExtendedTiles>(extensions);
}

}  // namespace hone::cpu
