#include "services/trainer/parallel/context/context_share.h"

#include <algorithm>
#include <vector>

#include "services/trainer/parallel/context/ring_attention.h"
#include "services/trainer/parallel/context/ulysses_attention.h"

namespace hone {
namespace {

// Fillers are zeros.
template <typename T>
std::vector<T> StripeOf(const std::vector<T>& rows, const Communicator& group) {
  std::vector<T> stripe(CeilDiv<size_t>(rows.size(), group.size()));
  for (size_t row = group.rank(); row < rows.size(); row += group.size()) {
    stripe[row / group.size()] = rows[row];
  }
  return stripe;
}

}  // namespace

ContextShare::ContextShare(const MicroBatch& whole, const ContextGroup& group)
    : whole_(whole), group_(group) {
  if (group.size() == 1) return;
  const Communicator& ranks = *group.ranks;
  MicroBatch& own = own_.emplace();
  own.tokens = StripeOf(whole.tokens, ranks);
  own.positions = StripeOf(whole.positions, ranks);
  own.row_keys = StripeOf(whole.row_keys, ranks);

  std::vector<int64_t> counts(ranks.size());
  std::vector<int64_t> own_targets;
  std::vector<int64_t> places;
  for (int64_t target = 0; target < std::ssize(whole.targets); ++target) {
    const int64_t row = whole.predicting_rows[target];
    const int64_t member = row % ranks.size();
    places.push_back(counts[member]++ * ranks.size() + member);
    if (member != ranks.rank()) continue;
    own_targets.push_back(target);
    own.predicting_rows.push_back(row / ranks.size());
    own.targets.push_back(whole.targets[target]);
    own.places.push_back(whole.places[target]);
  }
  most_targets_ = std::max<int64_t>(std::ranges::max(counts), 1);
  gathered_places_ = ToDevice(places, ranks.device());
  if (own_targets.empty()) {
    own.predicting_rows = own.targets = {0};
  } else {
    own_targets_ = ToDevice(own_targets, ranks.device());
  }
}

std::unique_ptr<PackedAttention> ContextShare::PlanAttention(const Kernels& kernels,
                                                             const AttentionShape& shape) const {
  if (!own_) return kernels.PlanPacked(whole_.segments, shape);
  std::vector<PackedSegment> forest = whole_.segments;
  const auto rows = static_cast<int32_t>(whole_.tokens.size());
  const auto filled = static_cast<int32_t>(RoundUp(rows, group_.size()));
  if (filled > rows) forest.push_back({rows, filled, filled, /*depth=*/0});
  const auto plan = group_.style == v1::CONTEXT_STYLE_ULYSSES ? PlanUlysses : PlanRing;
  return plan(forest, kernels, shape, *group_.ranks);
}

TokenScores ContextShare::Gather(const TokenScores& own) const {
  if (!own_) return own;
  const Tensor all = at::zeros({group_.size(), 2, most_targets_}, own.logprobs.options());
  const Tensor part = all[group_.ranks->rank()];
  part.narrow(1, 0, own.logprobs.size(0)).copy_(at::stack({own.logprobs, own.entropy}));
  group_.ranks->AllGather(all.flatten(), part.flatten()).Wait();
  const auto in_order = [&](int64_t which) {
    return all.select(1, which).t().take(gathered_places_);
  };
  return {in_order(0), in_order(1)};
}

Tensor ContextShare::Own(const Tensor& values) const {
  if (!own_ || !values.defined()) return values;
  return own_targets_.defined() ? values.index_select(0, own_targets_) : values.new_zeros({1});
}

}  // namespace hone
