#include "services/trainer/dealer.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <queue>

#include "common/base/status.h"

namespace hone {
namespace {

// Trees are split finer by that factor, that many times at most, until the ranks are that busy.
constexpr double kFiner = 0.85;
constexpr int kMostCuts = 16;
constexpr double kBusyEnough = 0.97;
// A sample in several micro-batches takes a second forward pass.
constexpr double kSplitSampleCost = 4.0 / 3;

// A micro-batch to be.
struct Bin {
  std::vector<size_t> pieces;
  int64_t rows = 0;
  double cost = 0;

  void Add(const Bin& other) {
    pieces.insert(pieces.end(), other.pieces.begin(), other.pieces.end());
    rows += other.rows;
    cost += other.cost;
  }
};

void Append(const MicroBatch& piece, MicroBatch& micro) {
  const auto offset = static_cast<int32_t>(micro.tokens.size());
  const auto extend = [&](auto member) {
    (micro.*member).insert((micro.*member).end(), (piece.*member).begin(), (piece.*member).end());
  };
  extend(&MicroBatch::tokens);
  extend(&MicroBatch::positions);
  extend(&MicroBatch::row_keys);
  extend(&MicroBatch::targets);
  extend(&MicroBatch::places);
  for (const int64_t row : piece.predicting_rows) micro.predicting_rows.push_back(offset + row);
  for (const auto& [begin, end, subtree_end, depth] : piece.segments) {
    micro.segments.push_back({offset + begin, offset + end, offset + subtree_end, depth});
  }
}

// Of pieces, each a tree or a part of one, to bins: one for each rank in each round.
class Deal {
 public:
  Deal(std::vector<MicroBatch> pieces, const BatchCounts& counts, const DealRules& rules)
      : pieces_(std::move(pieces)), rules_(&rules), chains_(rules.ranks) {
    for (const auto part : CutIntoParts(pieces_, counts, rules.whole_samples)) AddPart(part);
    std::ranges::stable_sort(loose_, std::greater(), &Bin::cost);
    int64_t rounds = LeastRounds();
    while (!Fill(rounds)) rounds += std::max<int64_t>(rounds / 16, 1);
    if (std::ranges::all_of(chains_, &std::vector<Bin>::empty)) MatchRounds();
  }

  // Each round takes as long as its slowest rank.
  double Duration() const {
    double sum = 0;
    for (auto round = bins_.begin(); round != bins_.end(); round += rules_->ranks) {
      sum += std::ranges::max_element(round, round + rules_->ranks, {}, &Bin::cost)->cost;
    }
    return sum;
  }

  bool IsBusyEnough() const { return CostOf(bins_) >= kBusyEnough * rules_->ranks * Duration(); }

  // The rows of the largest piece that has several leaves, or 0.
  int64_t LargestSplittable() const {
    int64_t rows = 0;
    for (const MicroBatch& piece : pieces_) {
      if (piece.segments.back().depth + 1 == std::ssize(piece.segments)) continue;
      rows = std::max(rows, std::ssize(piece.tokens));
    }
    return rows;
  }

  DealtBatch Build() && {
    DealtBatch dealt = {.starts = {0}};
    for (int rank = 0; rank < rules_->ranks; ++rank) {
      for (size_t bin = rank; bin < bins_.size(); bin += rules_->ranks) {
        std::vector<size_t>& pieces = bins_[bin].pieces;
        std::ranges::sort(pieces);
        if (!pieces.empty()) dealt.all.emplace_back();
        for (const size_t piece : pieces) Append(pieces_[piece], dealt.all.back());
      }
      dealt.starts.push_back(dealt.all.size());
    }
    return dealt;
  }

 private:
  static double CostOf(const std::vector<Bin>& bins) {
    return std::transform_reduce(bins.begin(), bins.end(), 0.0, std::plus(),
                                 [](const Bin& bin) { return bin.cost; });
  }

  bool Fits(const Bin& bin, const Bin& more) const {
    return bin.pieces.empty() || (rules_->packing && bin.rows + more.rows <= rules_->max_tokens);
  }

  // A part that needs several bins takes the next ones of the rank with the least such work.
  void AddPart(std::span<const MicroBatch> part) {
    std::vector<Bin> bins(1);
    for (const MicroBatch& piece : part) {
      const Bin own = {{static_cast<size_t>(&piece - pieces_.data())},
                       std::ssize(piece.tokens),
                       FlopsOf(piece, rules_->flops)};
      (Fits(bins.back(), own) ? bins.back() : bins.emplace_back()).Add(own);
    }
    if (bins.size() == 1) return loose_.push_back(std::move(bins.front()));
    std::vector<Bin>& chain = *std::ranges::min_element(chains_, {}, CostOf);
    for (Bin& bin : bins) {
      bin.cost *= kSplitSampleCost;
      chain.push_back(std::move(bin));
    }
  }

  int64_t LeastRounds() const {
    const int64_t most = rules_->max_tokens;
    int64_t rows = 0;
    for (const Bin& bin : loose_) rows += rules_->packing ? std::min(bin.rows, most) : most;
    int64_t rounds = CeilDiv(CeilDiv(rows, most), int64_t{rules_->ranks});
    for (const std::vector<Bin>& chain : chains_) rounds = std::max(rounds, std::ssize(chain));
    return rounds;
  }

  // The dearest first, each to the cheapest bin.
  bool Fill(int64_t rounds) {
    bins_.assign(rounds * rules_->ranks, {});
    using Entry = std::pair<double, size_t>;
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> cheapest;
    for (size_t bin = 0; bin < bins_.size(); ++bin) {
      const std::vector<Bin>& chain = chains_[bin % rules_->ranks];
      if (bin / rules_->ranks < chain.size()) bins_[bin] = chain[bin / rules_->ranks];
      cheapest.emplace(bins_[bin].cost, bin);
    }
    for (const Bin& more : loose_) {
      const size_t bin = cheapest.top().second;
      if (!Fits(bins_[bin], more)) return false;
      bins_[bin].Add(more);
      cheapest.pop();
      cheapest.emplace(bins_[bin].cost, bin);
    }
    return true;
  }

  // Bins of like cost share a round. Every other round runs backwards, to even out the totals.
  void MatchRounds() {
    std::ranges::stable_sort(bins_, std::greater(), &Bin::cost);
    for (int64_t first = rules_->ranks; first < std::ssize(bins_); first += 2 * rules_->ranks) {
      std::reverse(bins_.begin() + first, bins_.begin() + first + rules_->ranks);
    }
  }

  std::vector<MicroBatch> pieces_;
  const DealRules* rules_;
  std::vector<Bin> loose_;
  std::vector<std::vector<Bin>> chains_;  // by rank
  std::vector<Bin> bins_;                 // round by round
};

}  // namespace

double FlopsOf(const MicroBatch& micro, const TrainingFlops& flops) {
  const int64_t rows = std::ssize(micro.tokens);
  const int64_t attended = std::reduce(micro.positions.begin(), micro.positions.end(), rows);
  return flops.per_row * rows + flops.per_attended * attended +
         flops.per_target * std::ssize(micro.targets);
}

absl::StatusOr<DealtBatch> DealBatch(const v1::TokenForest& forest, const DealRules& rules) {
  if (rules.ranks == 1) {
    HONE_ASSIGN_OR_RETURN(
        std::vector<MicroBatch> all,
        PackBatch(forest, rules.max_tokens, rules.vocab, rules.packing, rules.idle));
    const size_t count = all.size();
    return DealtBatch{std::move(all), {0, count}};
  }
  const BatchCounts counts(forest);
  std::optional<Deal> best;
  int64_t limit = rules.max_tokens;
  for (int cut = 0; cut < kMostCuts && limit > 0; ++cut) {
    HONE_ASSIGN_OR_RETURN(std::vector<MicroBatch> pieces,
                          PackBatch(forest, limit, rules.vocab, /*packing=*/false, rules.idle));
    Deal deal(std::move(pieces), counts, rules);
    const auto finer = static_cast<int64_t>(kFiner * static_cast<double>(deal.LargestSplittable()));
    limit = deal.IsBusyEnough() ? 0 : std::min(finer, limit - 1);
    if (!best || deal.Duration() < best->Duration()) best = std::move(deal);
  }
  return std::move(*best).Build();
}

}  // namespace hone
