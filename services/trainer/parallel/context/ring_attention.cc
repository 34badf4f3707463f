#include "services/trainer/parallel/context/ring_attention.h"

#include <optional>
#include <vector>

#include "services/trainer/parallel/context/selection.h"
#include "services/trainer/parallel/context/stripes.h"

namespace hone {
namespace {

int Neighbour(const Communicator& group, int distance) {
  return (group.rank() + group.size() + distance) % group.size();
}

// Every member sends a tensor to the one `distance` further round, and gets one of the same shape.
class Shift {
 public:
  Shift(Communicator& group, Tensor sent, int distance)
      : sent_(std::move(sent)), received_(at::empty_like(sent_)) {
    std::vector<int64_t> to(group.size());
    std::vector<int64_t> from(group.size());
    to[Neighbour(group, distance)] = from[Neighbour(group, -distance)] = sent_.size(0);
    pending_ = group.AllToAll(received_, from, sent_, to);
  }

  const Tensor& Receive() {
    pending_.Wait();
    return received_;
  }

 private:
  Tensor sent_;
  Tensor received_;
  Pending pending_;
};

// This rank's queries against one member's keys.
struct Block {
  Selection queries;
  Selection keys;
  std::unique_ptr<PackedAttention> attention;  // null if they see none of them

  // kv: [key or value, rows, kv_heads, dim].
  Qkv Inputs(const Tensor& q, const Tensor& kv) const {
    return {queries.Of(q, 0), keys.Of(kv[0], 0), keys.Of(kv[1], 0)};
  }

  void MergeInto(const Attended& total, const Attended& part) const {
    const Tensor lse = queries.Of(total.lse, 1);
    const Tensor share = at::sigmoid(part.lse - lse).t().unsqueeze(-1);
    queries.Put(queries.Of(total.out, 0).lerp_(part.out.to(at::kFloat), share), total.out, 0);
    queries.Put(at::logaddexp(lse, part.lse), total.lse, 1);
  }

  // Adds to `grad_q`, and returns the gradient of `kv`. Both are fp32.
  Tensor Backward(const Tensor& grad, const Tensor& q, const Tensor& kv, const Attended& merged,
                  const Tensor& grad_q) const {
    Tensor grad_kv = at::zeros(kv.sizes(), grad_q.options());
    if (!attention) return grad_kv;
    const Qkv part =
        attention->Backward(queries.Of(grad, 0), Inputs(q, kv),
                            {queries.Of(merged.out, 0), queries.Of(merged.lse, 1).contiguous()});
    queries.Add(part.q, grad_q, 0);
    keys.Add(part.k, grad_kv[0], 0);
    keys.Add(part.v, grad_kv[1], 0);
    return grad_kv;
  }
};

class Ring : public PackedAttention {
 public:
  Ring(std::span<const PackedSegment> forest, const Kernels& kernels, const AttentionShape& shape,
       Communicator& group)
      : group_(group) {
    for (int step = 0; step < group.size(); ++step) {
      const PairedStripes paired =
          PairStripes(forest, group.size(), group.rank(), Neighbour(group, -step));
      blocks_.push_back(
          {Selection(paired.queries, shape.device), Selection(paired.keys, shape.device),
           paired.segments.empty() ? nullptr : kernels.PlanPacked(paired.segments, shape)});
    }
  }

  Attended Forward(const Qkv& in) const override {
    Attended total;
    GoRound(in, [&](int step, const Tensor& kv) {
      const Block& block = blocks_[step];
      if (!block.attention) return;
      const Attended part = block.attention->Forward(block.Inputs(in.q, kv));
      if (step == 0) {
        total = {part.out.to(at::kFloat), part.lse};
      } else {
        block.MergeInto(total, part);
      }
    });
    return {total.out.to(in.q.scalar_type()), total.lse};
  }

  // A block's gradient goes straight to the keys' owner, while the next block's is computed. So it
  // is rounded once, and not at every rank on the way.
  Qkv Backward(const Tensor& grad, const Qkv& in, const Attended& result) const override {
    const at::ScalarType type = in.q.scalar_type();
    const Tensor grad_q = at::zeros(in.q.sizes(), in.q.options().dtype(at::kFloat));
    Tensor grad_kv;
    std::optional<Shift> returning;
    GoRound(in, [&](int step, const Tensor& kv) {
      const Tensor part = blocks_[step].Backward(grad, in.q, kv, result, grad_q);
      if (returning) grad_kv.add_(returning->Receive());
      if (step == 0) {
        grad_kv = part;
      } else {
        returning.emplace(group_, part.to(type), -step);
      }
    });
    if (returning) grad_kv.add_(returning->Receive());
    return {grad_q.to(type), grad_kv[0].to(type), grad_kv[1].to(type)};
  }

 private:
  // Calls visit(step, the keys and values of the member that many places back).
  template <typename Visit>
  void GoRound(const Qkv& in, const Visit& visit) const {
    Tensor held = at::stack({in.k, in.v}).contiguous();
    for (int step = 0; step + 1 < group_.size(); ++step) {
      Shift next(group_, held, 1);
      visit(step, held);
      held = next.Receive();
    }
    visit(group_.size() - 1, held);
  }

  Communicator& group_;
  std::vector<Block> blocks_;  // by step
};

}  // namespace

std::unique_ptr<PackedAttention> PlanRing(std::span<const PackedSegment> forest,
                                          const Kernels& kernels, const AttentionShape& shape,
                                          Communicator& group) {
  return std::make_unique<Ring>(forest, kernels, shape, group);
}

}  // namespace hone
