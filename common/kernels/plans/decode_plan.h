// Cuts a decode step's attention into parts, and deals them out in equal shares. A share is one
// warp's work for each KV head, and all shares run at once, so no warp is left to finish alone.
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
  int32_t rows = 0;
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

struct DecodeShare {
  int32_t first_part = 0;
  int32_t end_part = 0;
};

struct DecodePlan {
  std::vector<DecodeShare> shares;
  std::vector<DecodePart> parts;
  std::vector<DecodeMerge> merges;
  std::vector<int32_t> pages;
  int32_t partials = 0;
};

// The query heads that one warp has registers for.
constexpr int32_t MostDecodeQueries(int64_t dim) { return dim <= 128 ? 32 : 16; }

class DecodePlanner {
 public:
  // `warps` is how many the device holds at once.
  DecodePlanner(int64_t heads, int64_t kv_heads, int64_t dim, int32_t warps);

  DecodePlan Plan(std::span<const PagedGroup> groups) const;

  // Bounds for any step of that many rows, which fix the sizes in a CUDA graph.
  int32_t MostShares() const { return shares_; }
  int32_t MostParts(int32_t rows) const { return 2 * rows + shares_; }
  int32_t MostPartials(int32_t rows) const { return 2 * rows + shares_ * rows_per_part_; }

 private:
  // Starting and finishing a part takes as long as reading this many pages.
  int32_t Overhead(int32_t rows) const { return 1 + rows * queries_per_row_ / 16; }

  int32_t queries_per_row_;
  int32_t rows_per_part_;
  int32_t shares_;
};

}  // namespace hone
