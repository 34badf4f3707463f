#include "common/kernels/plans/decode_plan.h"

#include <algorithm>
#include <functional>

namespace hone {
namespace {

// Below this a part spends more time starting than reading.
constexpr int32_t kLeastPages = 4;

}  // namespace

DecodePlanner::DecodePlanner(int64_t heads, int64_t kv_heads, int64_t dim, int32_t warps)
    : queries_per_row_(static_cast<int32_t>(heads / kv_heads)),
      rows_per_part_(MostDecodeQueries(dim) / queries_per_row_),
      wanted_parts_(static_cast<int32_t>(CeilDiv<int64_t>(warps, kv_heads))) {}

DecodePlan DecodePlanner::Plan(std::span<const PagedGroup> groups) const {
  int64_t page_reads = 0;
  for (const PagedGroup& group : groups) {
    page_reads += CeilDiv<int64_t>(std::ssize(group.sequences), rows_per_part_) *
                  PagesFor(group.prompt.length);
    for (const PagedTokens& own : group.sequences) page_reads += PagesFor(own.length);
  }
  const auto fair_pages = static_cast<int32_t>(CeilDiv<int64_t>(page_reads, wanted_parts_));

  DecodePlan plan;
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
      const int32_t count = AddParts(group.prompt, {row, rows, prompt_page}, fair_pages, plan);
      for (int32_t i = 0; i < rows; ++i) {
        const PagedTokens& own = group.sequences[first + i];
        DecodeMerge& merge = plan.merges.emplace_back(shared + i, rows, count, plan.partials);
        merge.own_count = AddParts(own, {row + i, 1, list(own)}, fair_pages, plan);
      }
    }
  }
  std::ranges::stable_sort(plan.parts, std::greater(), &DecodePart::tokens);
  return plan;
}

int32_t DecodePlanner::AddParts(const PagedTokens& keys, DecodePart readers, int32_t fair_pages,
                                DecodePlan& plan) const {
  // The last term keeps a part's results small beside the keys that it reads.
  const int32_t most = std::max({fair_pages, kLeastPages, readers.rows * queries_per_row_ / 2});
  const int32_t pages = PagesFor(keys.length);
  const int32_t count = CeilDiv(pages, most);
  for (int32_t i = 0, page = 0; i < count; ++i) {
    const int32_t taken = (pages - page) / (count - i);
    const int32_t tokens = std::min(taken * kPageTokens, keys.length - page * kPageTokens);
    plan.parts.push_back(
        {readers.first_row, readers.rows, readers.first_page + page, tokens, plan.partials});
    plan.partials += readers.rows;
    page += taken;
  }
  return count;
}

}  // namespace hone
