// One pass through the model, as the scheduler hands it to the model runner.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "common/kernels/layouts.h"

namespace hone {

// An engine's number for one of its runs. The first is 0.
using TenantId = int64_t;

// Rows [begin, end) go through that tenant's weights.
struct TenantRows {
  TenantId tenant = 0;
  int64_t begin = 0;
  int64_t end = 0;
};

// The pixels of a prompt's images, which the scheduler only carries.
struct PromptImages;

struct StepPlan {
  // They cover the rows, in order. Their tenants have one decoder.
  std::vector<TenantRows> ranges;

  // One entry for each row.
  std::vector<int64_t> tokens;
  std::vector<int64_t> positions;
  std::vector<int64_t> slots;
  // For a decode step: which draw of the step before gives the row's token, or -1 if it is known.
  std::vector<int64_t> awaited_draws;

  // A prefill has segments, or extensions if it follows cached tokens. A decode step has groups.
  std::vector<PackedSegment> segments;
  std::vector<PagedExtension> extensions;
  std::vector<PagedGroup> groups;

  // With recurrent layers: StateSlots.
  std::vector<int64_t> states_from;
  std::vector<int64_t> states_to;
  // By the first row of their prompt.
  std::vector<std::pair<int64_t, std::shared_ptr<const PromptImages>>> images;
  bool returns_experts = false;

  // One entry for each token to sample. A decode step draws from every row, in order.
  std::vector<int64_t> drawing_rows;
  std::vector<float> temperatures;
  std::vector<float> uniforms;

  // The draws with a top-p or top-k, and those whose likeliest tokens are wanted too.
  std::vector<NarrowDraw> narrow_draws;
  std::vector<int64_t> ranked_draws;

  bool decodes() const { return !groups.empty(); }
  bool Has(TenantId tenant) const {
    return std::ranges::count(ranges, tenant, &TenantRows::tenant) > 0;
  }
};

}  // namespace hone
