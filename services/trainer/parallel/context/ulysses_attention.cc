#include "services/trainer/parallel/context/ulysses_attention.h"

#include <numeric>
#include <vector>

#include "services/trainer/parallel/context/selection.h"

namespace hone {
namespace {

enum class HeadKind : uint8_t { kQuery, kKv };

struct Operand {
  Tensor x;  // [rows, heads, dim]
  HeadKind kind;
};

// Those of one member.
struct Heads {
  Selection query;
  Selection kv;

  const Selection& Of(HeadKind kind) const { return kind == HeadKind::kQuery ? query : kv; }
};

// The kernels want equally many query heads for each KV head. Where a member's do not fall so, it
// takes several copies of a KV head.
Heads HeadsOf(int member, int members, const AttentionShape& shape) {
  const int64_t begin = shape.heads * member / members;
  const int64_t end = shape.heads * (member + 1) / members;
  const int64_t sharing = shape.heads / shape.kv_heads;
  int64_t each = end - begin;
  std::vector<int64_t> query;
  for (int64_t head = begin; head < end; ++head) {
    query.push_back(head);
    if (head % sharing == 0) each = std::gcd(each, head - begin);
  }
  std::vector<int64_t> kv;
  for (int64_t head = begin; head < end; head += each) kv.push_back(head / sharing);
  return {Selection(query, shape.device), Selection(kv, shape.device)};
}

// The two sides of one all-to-all of several operands. Each is [head vectors, dim].
struct Buffers {
  Tensor own_rows;
  Tensor own_heads;
  // By member.
  std::vector<int64_t> own_rows_sizes;
  std::vector<int64_t> own_heads_sizes;
  // Views, by operand.
  std::vector<std::vector<Tensor>> for_member;  // [own rows, that member's heads, dim]
  std::vector<Tensor> all_rows;                 // [own rows, members, own heads, dim]
};

class Ulysses : public PackedAttention {
 public:
  Ulysses(std::span<const PackedSegment> forest, const Kernels& kernels,
          const AttentionShape& shape, Communicator& group)
      : group_(group), shape_(shape), rows_(forest.back().end / group.size()) {
    for (int member = 0; member < group.size(); ++member) {
      heads_.push_back(HeadsOf(member, group.size(), shape));
    }
    const Heads& own = heads_[group.rank()];
    if (own.query.size() == 0) return;
    attention_ =
        kernels.PlanPacked(forest, {own.query.size(), own.kv.size(), shape.dim, shape.device});
  }

  Attended Forward(const Qkv& in) const override {
    using enum HeadKind;
    Attended own;
    {
      const std::vector<Tensor> x = ToOwnHeads({{in.q, kQuery}, {in.k, kKv}, {in.v, kKv}});
      own = attention_ ? attention_->Forward({x[0], x[1], x[2]})
                       : Attended{x[0], at::empty({0}, in.q.options().dtype(at::kFloat))};
    }
    return {ToOwnRows({{own.out, kQuery}})[0], own.lse};
  }

  // The inputs travel again, so that a layer keeps no second copy of them.
  Qkv Backward(const Tensor& grad, const Qkv& in, const Attended& result) const override {
    using enum HeadKind;
    Qkv own;
    {
      const std::vector<Tensor> x = ToOwnHeads(
          {{in.q, kQuery}, {in.k, kKv}, {in.v, kKv}, {result.out, kQuery}, {grad, kQuery}});
      own = {x[0], x[1], x[2]};
      if (attention_) own = attention_->Backward(x[4], own, {x[3], result.lse});
    }
    const std::vector<Tensor> total = ToOwnRows({{own.q, kQuery}, {own.k, kKv}, {own.v, kKv}});
    return {total[0], total[1], total[2]};
  }

 private:
  Buffers Lay(const std::vector<Operand>& operands) const {
    const int64_t members = group_.size();
    const at::TensorOptions options = operands.front().x.options();
    Buffers buffers = {.for_member = std::vector<std::vector<Tensor>>(operands.size())};
    std::vector<std::vector<int64_t>> widths(members);
    for (int64_t member = 0; member < members; ++member) {
      for (const Operand& each : operands) {
        widths[member].push_back(heads_[member].Of(each.kind).size());
      }
      buffers.own_rows_sizes.push_back(rows_ * c10::sum_integers(widths[member]));
    }
    buffers.own_rows = at::empty({c10::sum_integers(buffers.own_rows_sizes), shape_.dim}, options);
    const std::vector<Tensor> blocks = buffers.own_rows.split_with_sizes(buffers.own_rows_sizes);
    for (int64_t member = 0; member < members; ++member) {
      const std::vector<Tensor> parts =
          blocks[member]
              .view({rows_, c10::sum_integers(widths[member]), shape_.dim})
              .split_with_sizes(widths[member], 1);
      for (size_t i = 0; i < parts.size(); ++i) buffers.for_member[i].push_back(parts[i]);
    }
    const int64_t width = c10::sum_integers(widths[group_.rank()]);
    buffers.own_heads_sizes.assign(members, rows_ * width);
    buffers.own_heads = at::empty({members * rows_ * width, shape_.dim}, options);
    buffers.all_rows = buffers.own_heads.view({members, rows_, width, shape_.dim})
                           .transpose(0, 1)
                           .split_with_sizes(widths[group_.rank()], 2);
    return buffers;
  }

  // From [own rows, all heads, dim] to [all rows, own heads, dim].
  std::vector<Tensor> ToOwnHeads(const std::vector<Operand>& operands) const {
    const Buffers b = Lay(operands);
    for (size_t i = 0; i < operands.size(); ++i) {
      for (size_t member = 0; member < heads_.size(); ++member) {
        b.for_member[i][member].copy_(heads_[member].Of(operands[i].kind).Of(operands[i].x, 1));
      }
    }
    group_.AllToAll(b.own_heads, b.own_heads_sizes, b.own_rows, b.own_rows_sizes).Wait();
    std::vector<Tensor> results;
    for (const Tensor& x : b.all_rows) results.push_back(x.contiguous().flatten(0, 1));
    return results;
  }

  // The way back, on which the copies of a KV head are added up.
  std::vector<Tensor> ToOwnRows(const std::vector<Operand>& operands) const {
    const Buffers b = Lay(operands);
    for (size_t i = 0; i < operands.size(); ++i) {
      b.all_rows[i].copy_(operands[i].x.reshape_as(b.all_rows[i]));
    }
    group_.AllToAll(b.own_rows, b.own_rows_sizes, b.own_heads, b.own_heads_sizes).Wait();
    std::vector<Tensor> results;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].kind == HeadKind::kQuery) {
        results.push_back(at::cat(b.for_member[i], 1).contiguous());
        continue;
      }
      const Tensor sum =
          at::zeros({rows_, shape_.kv_heads, shape_.dim}, b.own_rows.options().dtype(at::kFloat));
      for (size_t member = 0; member < heads_.size(); ++member) {
        heads_[member].kv.Add(b.for_member[i][member], sum, 1);
      }
      results.push_back(sum.to(b.own_rows.scalar_type()));
    }
    return results;
  }

  Communicator& group_;
  const AttentionShape shape_;
  const int64_t rows_;                          // of each member
  std::vector<Heads> heads_;                    // by member
  std::unique_ptr<PackedAttention> attention_;  // null if this rank has no head
};

}  // namespace

std::unique_ptr<PackedAttention> PlanUlysses(std::span<const PackedSegment> forest,
                                             const Kernels& kernels, const AttentionShape& shape,
                                             Communicator& group) {
  return std::make_unique<Ulysses>(forest, kernels, shape, group);
}

}  // namespace hone
