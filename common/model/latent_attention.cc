// Multi-head latent attention, over the keys that an indexer chooses.
//
// Keys and values are never expanded. Their matrix is folded into the queries and the outputs, so
// the cache holds only latents, and training and sampling compute the same thing.
#include "common/model/block.h"
#include "common/model/sparse_attention.h"

namespace hone {
namespace {

constexpr float kInnerEpsilon = 1e-6F;  // whatever the model's own is

struct Notes : MixerNotes, SparseAttention {
  using SparseAttention::SparseAttention;
  Tensor last_chosen;
};

struct Saved : BlockSaved {
  Tensor down;     // [tokens, query's latent | latent | rotated key]
  Tensor latents;  // [tokens, latent | rotated key], normed and rotated
  Tensor chosen;
  Tensor heads;    // [tokens, heads, plain | rotated]
  Tensor queries;  // [tokens, heads, latent | rotated], scaled
  Tensor mixed;    // [tokens, heads, latent]

  void Forget(const Recomputed& parts, SavedLinears& linears) override {
    if (parts.attention_inputs) {
      linears[kQkv] = {};
      linears[kQueryUp].input.reset();
      down = latents = Tensor();
    }
    if (parts.latent_up) {
      linears[kQueryUp].ranges.clear();
      heads = queries = Tensor();
    }
    if (parts.attention) mixed = linears[kAttentionOutput].input = Tensor();
  }

  void List(std::vector<Tensor*>& all) override {
    all.insert(all.end(), {&down, &latents, &chosen, &heads, &queries, &mixed});
  }
};

// Turns neighbouring values of x [tokens, heads, rotated], in place. A direction of -1 turns back.
void RotatePairs(const Tensor& x, const Rotation& rotation, int direction = 1) {
  const Tensor cos = rotation.cos.unsqueeze(1);
  const Tensor sin = rotation.sin.unsqueeze(1) * direction;
  const std::vector<Tensor> pair = x.unflatten(2, {-1, 2}).unbind(3);
  const Tensor first = pair[0] * cos - pair[1] * sin;
  pair[1].copy_(pair[1] * cos + pair[0] * sin);
  pair[0].copy_(first);
}

// x [tokens, heads, m] times each head's own [heads, m, n].
Tensor ByHead(const Tensor& x, const Tensor& matrices) {
  return x.transpose(0, 1).bmm(matrices).transpose(0, 1);
}

class LatentAttention : public Block {
 public:
  LatentAttention(const BlockParts& parts, const LatentConfig& latent)
      : backend_(parts.loader.backend),
        kernels_(*backend_.kernels),
        layer_(parts.layer),
        heads_(parts.config.heads),
        latent_(latent),
        query_norm_{parts.loose[kQueryNorm], kInnerEpsilon},
        latent_norm_{parts.loose[kKeyNorm], kInnerEpsilon},
        loose_(parts.loose) {}

  bool recordable() const override { return false; }

  Projected Forward(const BlockCall& call) const override {
    const Pass& pass = call.pass;
    auto& saved = call.Begin<Saved>();
    if (!pass.notes) pass.notes = std::make_unique<Notes>(pass, latent_.index_top_k);
    Compress(call, saved);
    const KvPages cache = pass.states.empty() ? KvPages() : pass.states[layer_].kv;
    // A prefill reads its own rows, as training does.
    const auto table = [&](const Tensor& rows, const Tensor& pool) {
      if (pool.defined()) pool.squeeze(1).index_copy_(0, pass.slots, rows);
      return pass.paged != nullptr ? pool.squeeze(1) : rows;
    };
    Notes& notes = NotesOf(pass);
    if (latent_.indexes[layer_]) {
      notes.last_chosen = notes.Choose(IndexQueriesOf(call), table(IndexKeys(call), cache.values));
    }
    saved.chosen = notes.last_chosen;
    const std::vector<Expansion> expansions = Expand(call);
    Query(call, expansions, saved);
    return call.Project(kAttentionOutput,
                        Attend(pass, table(saved.latents, cache.keys), expansions, saved));
  }

  void Recall(const BlockCall& call) const override {
    auto& saved = call.Resume<Saved>();
    if (!saved.down.defined()) Compress(call, saved);
    if (saved.queries.defined() && saved.mixed.defined()) return;
    const std::vector<Expansion> expansions = Expand(call);
    if (!saved.queries.defined()) Query(call, expansions, saved);
    if (!saved.mixed.defined())
      call.input(kAttentionOutput) = Attend(call.pass, saved.latents, expansions, saved);
  }

  Tensor Backward(const Tensor& grad, const BlockCall& call, bool need_input) const override {
    const auto& saved = call.Resume<Saved>();
    const Rotation& rotation = call.pass.rotation;
    const int64_t rank = latent_.kv_rank;
    const Expansion expansion = Expand(call).front();
    const Tensor grad_out = call.Back(kAttentionOutput, grad).unflatten(1, {heads_, -1});
    const auto [grad_queries, grad_latents] =
        NotesOf(call.pass).Backward(ByHead(grad_out, expansion.to_values.mT()),
                                    {saved.queries, saved.latents, saved.chosen, rank});
    grad_queries.mul_(latent_.score_scale);

    const Tensor grad_folded = grad_queries.narrow(2, 0, rank);
    const auto outer = [](const Tensor& a, const Tensor& b) {
      return a.permute({1, 2, 0}).bmm(b.transpose(0, 1));
    };
    const Tensor grad_matrix =
        at::cat({outer(grad_folded, saved.heads.narrow(2, 0, latent_.plain_dim)),
                 outer(saved.mixed, grad_out)},
                2);
    call.linears[kLatentUp].Backward(grad_matrix.transpose(0, 1).flatten(1), expansion.adapters,
                                     expansion.kept, /*need_input=*/false);

    RotatePairs(grad_queries.slice(2, rank), rotation, -1);
    RotatePairs(grad_latents.slice(1, rank).unsqueeze(1), rotation, -1);
    const Tensor grad_heads =
        at::cat({ByHead(grad_folded, expansion.to_keys), grad_queries.slice(2, rank)}, 2);
    const std::vector<Tensor> down = Parts(saved.down);
    const Tensor grad_down =
        at::cat({kernels_.AddRmsNormBackward(call.Back(kQueryUp, grad_heads.flatten(1)), {},
                                             down[0].contiguous(), query_norm_),
                 kernels_.AddRmsNormBackward(grad_latents.narrow(1, 0, rank).contiguous(), {},
                                             down[1].contiguous(), latent_norm_),
                 grad_latents.slice(1, rank)},
                1);
    return call.Back(kQkv, grad_down, need_input);
  }

  LayerState AllocateState(const StateSizes& sizes) const override {
    const auto pool = [&](int64_t width) {
      return at::empty({sizes.pages * kPageTokens, 1, width}, backend_.options());
    };
    return {{pool(latent_.kv_rank + latent_.rotated_dim),
             latent_.indexes[layer_] ? pool(latent_.index_dim) : Tensor()}};
  }

 private:
  // kv_b_proj as one range of rows has it: [heads, latent, dim].
  struct Expansion {
    int64_t begin = 0;
    int64_t end = 0;
    std::vector<AdapterRows> adapters;
    Linear::Saved kept;
    Tensor to_keys;
    Tensor to_values;
  };

  static Notes& NotesOf(const Pass& pass) { return static_cast<Notes&>(*pass.notes); }

  std::vector<Tensor> Parts(const Tensor& down) const {
    return down.split_with_sizes({latent_.query_rank, latent_.kv_rank, latent_.rotated_dim}, 1);
  }

  void Compress(const BlockCall& call, Saved& saved) const {
    saved.down = Settled(kernels_, call.ProjectAgain(kQkv));
    const std::vector<Tensor> down = Parts(saved.down);
    call.input(kQueryUp) = kernels_.AddRmsNorm(down[0].contiguous(), {}, query_norm_).normed;
    saved.latents =
        at::cat({kernels_.AddRmsNorm(down[1].contiguous(), {}, latent_norm_).normed, down[2]}, 1);
    RotatePairs(saved.latents.slice(1, latent_.kv_rank).unsqueeze(1), call.pass.rotation);
  }

  // Projecting the identity gives the matrix, however it is quantized or adapted.
  std::vector<Expansion> Expand(const BlockCall& call) const {
    const Tensor identity = at::eye(latent_.kv_rank, backend_.options());
    std::vector<Expansion> expansions;
    for (const AdapterRows& range : CoveringRanges(call.pass)) {
      Expansion& own = expansions.emplace_back(range.begin, range.end);
      if (range.adapter != nullptr) own.adapters = {{0, latent_.kv_rank, range.adapter}};
      const Tensor matrix =
          Settled(kernels_, call.linears[kLatentUp].Forward(identity, own.adapters, own.kept))
              .unflatten(1, {heads_, -1})
              .transpose(0, 1);
      own.to_keys = matrix.slice(2, 0, latent_.plain_dim);
      own.to_values = matrix.slice(2, latent_.plain_dim);
    }
    return expansions;
  }

  void Query(const BlockCall& call, std::span<const Expansion> expansions, Saved& saved) const {
    saved.heads = Settled(kernels_, call.ProjectAgain(kQueryUp)).unflatten(1, {heads_, -1});
    const int64_t rank = latent_.kv_rank;
    saved.queries =
        saved.heads.new_empty({saved.heads.size(0), heads_, rank + latent_.rotated_dim});
    for (const Expansion& own : expansions) {
      const auto cut = [&](const Tensor& x, int64_t width) {
        return x.slice(0, own.begin, own.end).narrow(2, 0, width);
      };
      cut(saved.queries, rank).copy_(ByHead(cut(saved.heads, latent_.plain_dim), own.to_keys.mT()));
    }
    RotatePairs(saved.queries.slice(2, rank).copy_(saved.heads.slice(2, latent_.plain_dim)),
                call.pass.rotation);
    saved.queries.mul_(latent_.score_scale);
  }

  Tensor Attend(const Pass& pass, const Tensor& table, std::span<const Expansion> expansions,
                Saved& saved) const {
    saved.mixed = NotesOf(pass).Forward({saved.queries, table, saved.chosen, latent_.kv_rank});
    const Tensor out = table.new_empty({saved.mixed.size(0), heads_, latent_.value_dim});
    for (const Expansion& own : expansions) {
      out.slice(0, own.begin, own.end)
          .copy_(ByHead(saved.mixed.slice(0, own.begin, own.end), own.to_values));
    }
    return out.flatten(1);
  }

  // The indexer's weights are frozen, and take no adapter.
  Tensor Times(const Tensor& x, Loose which) const {
    const Tensor& weight = loose_[which].value;
    Tensor out = weight.new_empty({x.size(0), weight.size(0)});
    kernels_.MatMul(x.to(weight.scalar_type()), weight.t(), out, {});
    return out;
  }

  // The scales that transformers applies are positive, and so change no choice.
  IndexQueries IndexQueriesOf(const BlockCall& call) const {
    const Tensor queries =
        Times(call.input(kQueryUp), kIndexQuery).unflatten(1, {latent_.index_heads, -1});
    RotatePairs(queries.narrow(2, 0, latent_.rotated_dim), call.pass.rotation);
    return {queries, Times(call.input(kQkv), kIndexWeights).to(at::kFloat)};
  }

  Tensor IndexKeys(const BlockCall& call) const {
    Tensor keys =
        at::layer_norm(Times(call.input(kQkv), kIndexKey), latent_.index_dim,
                       loose_[kIndexNorm].value, loose_[kIndexNormBias].value, kInnerEpsilon);
    RotatePairs(keys.narrow(1, 0, latent_.rotated_dim).unsqueeze(1), call.pass.rotation);
    return keys;
  }

  const Backend backend_;
  const Kernels& kernels_;
  const int64_t layer_;
  const int64_t heads_;
  const LatentConfig latent_;
  const RmsNorm query_norm_;
  const RmsNorm latent_norm_;
  const std::array<Weight, kLooseCount> loose_;
};

}  // namespace

MadeBlock MakeLatentAttention(const BlockParts& parts) {
  return std::make_shared<LatentAttention>(parts, *parts.config.latent);
}

}  // namespace hone
