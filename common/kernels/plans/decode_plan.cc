#include "common/kernels/plans/decode_plan.h"

#include <algorithm>

namespace hone {
namespace {

// A smaller share would leave more to merge than it saves.
constexpr int64_t kLeastShare = 8;

// Lays all work end to end, counted in pages, and cuts it wherever a share is full.
class Dealer {
 public:
  Dealer(int64_t share, DecodePlan& plan) : share_(share), plan_(plan) {}

  // Returns how many parts the keys were cut into.
  int32_t Add(const PagedTokens& keys, DecodePart readers, int32_t overhead) {
    dealt_ += overhead;
    int32_t count = 0;
    for (int32_t page = 0; page < PagesFor(keys.length); ++count) {
      const auto index = static_cast<int32_t>(plan_.parts.size());
      if (dealt_ >= share_end_) {
        share_end_ = (dealt_ / share_ + 1) * share_;
        plan_.shares.push_back({index, index});
      }
      const auto taken = static_cast<int32_t>(
          std::min<int64_t>(share_end_ - dealt_, PagesFor(keys.length) - page));
      const int32_t tokens = std::min(taken * kPageTokens, keys.length - page * kPageTokens);
      plan_.parts.push_back(
          {readers.first_row, readers.rows, readers.first_page + page, tokens, plan_.partials});
      ++plan_.shares.back().end_part;
      plan_.partials += readers.rows;
      page += taken;
      dealt_ += taken;
    }
    return count;
  }

 private:
  const int64_t share_;
  DecodePlan& plan_;
  int64_t dealt_ = 0;
  int64_t share_end_ = 0;
};

}  // namespace

DecodePlanner::DecodePlanner(int64_t heads, int64_t kv_heads, int64_t dim, int32_t warps)
    : queries_per_row_(static_cast<int32_t>(heads / kv_heads)),
      rows_per_part_(MostDecodeQueries(dim) / queries_per_row_),
      shares_(std::max(1, warps / static_cast<int32_t>(kv_heads))) {}

DecodePlan DecodePlanner::Plan(std::span<const PagedGroup> groups) const {
  int64_t work = 0;
  for (const PagedGroup& group : groups) {
    const auto size = static_cast<int32_t>(group.sequences.size());
    for (int32_t first = 0; first < size; first += rows_per_part_) {
      work += PagesFor(group.prompt.length) + Overhead(std::min(rows_per_part_, size - first));
    }
    for (const PagedTokens& own : group.sequences) work += PagesFor(own.length) + Overhead(1);
  }

  DecodePlan plan;
  Dealer dealer(std::max(CeilDiv<int64_t>(work, shares_), kLeastShare), plan);
  const auto list = [&plan](const PagedTokens& keys) {
    const auto first = static_cast<int32_t>(plan.pages.size());
    plan.pages.insert(plan.pages.end(), keys.pages.begin(), keys.pages.end());
    return first;
  };
  for (const PagedGroup& group : groups) {
    const int32_t prompt_page = list(group.prompt);
    const auto size = static_cast<int32_t>(group.sequences.size());
    for (int32_t first = 0; first < size; first += rows_per_part_) {
      const int32_t rows = std::min(rows_per_part_, size - first);
      const auto row = static_cast<int32_t>(plan.merges.size());
      const int32_t shared = plan.partials;
      const int32_t count = dealer.Add(group.prompt, {row, rows, prompt_page}, Overhead(rows));
      for (int32_t i = 0; i < rows; ++i) {
        const PagedTokens& own = group.sequences[first + i];
        plan.merges.push_back({shared + i, rows, count, plan.partials});
        plan.merges.back().own_count = dealer.Add(own, {row + i, 1, list(own)}, Overhead(1));
      }
    }
  }
  return plan;
}

}  // namespace hone
