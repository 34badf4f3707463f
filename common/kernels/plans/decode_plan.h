// Cuts a decode step's attention into parts, each one warp's work for one KV head.
//
// A part is a run of pages and the rows that read it: one row for a sequence's own pages, and
// several for their group's prompt. Each leaves a partial result for each of its rows.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/kernels/layouts.h"

namespace hone {

struct DecodePart {
  int32_t first_row = 0;
  int32_t rows = 0;        // 0 in a part that only fills the grid
  int32_t first_page = 0;  // an index into the plan's pages
  int32_t tokens = 0;
  int32_t first_partial = 0;
};

// Where one row's partial results are.
struct DecodeMerge {
  int32_t prompt_first = 0;
  int32_t prompt_stride = 0;
  int32_t prompt_count = 0;
  int32_t own_first = 0;
  int32_t own_count = 0;
};

struct DecodePlan {
  std::vector<DecodePart> parts;  // longest first
  std::vector<DecodeMerge> merges;
  std::vector<int32_t> pages;
  int32_t partials = 0;
};

// The query heads that one warp has registers for.
constexpr int32_t MostDecodeQueries(int64_t dim) { return dim <= 128 ? 32 : 16; }

class DecodePlanner {
 public:
  // `warps` is how many keep the device's memory busy. With fewer sequences, keys are split.
  DecodePlanner(int64_t heads, int64_t kv_heads, int64_t dim, int32_t warps);

  DecodePlan Plan(std::span<const PagedGroup> groups) const;

  // Bounds for any step of that many rows, which fix the sizes in a CUDA graph.
  int32_t MostParts(int32_t rows) const { return 2 * rows + wanted_parts_; }
  int32_t MostPartials(int32_t rows) const { return 2 * rows + wanted_parts_ * rows_per_part_; }

 private:
  int32_t AddParts(const PagedTokens& keys, DecodePart readers, int32_t fair_pages,
                   DecodePlan& plan) const;

  int32_t queries_per_row_;
  int32_t rows_per_part_;
  int32_t wanted_parts_;
};

}  // namespace hone
