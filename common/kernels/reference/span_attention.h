// Packed and paged attention, built from attention between equal counts of spans.
//
// A query's keys come in parts: its own segment and each ancestor. The parts are attended to apart
// and merged by their log-sum-exps, so a prompt is read once for all the queries below it.
#pragma once

#include <vector>

#include "common/kernels/kernels.h"

namespace hone {

// Rows cut into consecutive, non-empty spans.
struct Spans {
  std::vector<int32_t> offsets = {0};
  int32_t longest = 0;
  Tensor device_offsets;  // int32

  void Add(int32_t length);
  Tensor Slice(const Tensor& x, int64_t index, int64_t dim = 0) const {
    return x.slice(dim, offsets[index], offsets[index + 1]);
  }
  int64_t count() const { return static_cast<int64_t>(offsets.size()) - 1; }
};

// Span i of the queries attends to span i of the keys. Causal spans are equally long.
struct SpanPairs {
  Spans queries;
  Spans keys;
  bool causal = false;
};

// States span attention plainly, in fp32.
class SpanAttention {
 public:
  virtual ~SpanAttention() = default;
  virtual Attended Forward(const Qkv& in, const SpanPairs& pairs) const;
  // `merged` is the result over all parts, which makes this part's share of the gradient right.
  virtual Qkv Backward(const Tensor& grad, const Qkv& in, const Attended& merged,
                       const SpanPairs& pairs) const;
  // Adds attention over further keys into those rows of `total`. Both are contiguous.
  virtual void MergeInto(const Attended& total, const Tensor& rows, const Attended& part) const;
};

// The plans keep a reference to `attention`.
std::unique_ptr<PackedAttention> PlanPackedSpans(const SpanAttention& attention,
                                                 std::span<const PackedSegment> segments,
                                                 at::Device device);
std::unique_ptr<PagedAttention> PlanPagedSpans(const SpanAttention& attention,
                                               std::span<const PagedGroup> groups,
                                               at::Device device);
std::unique_ptr<PagedAttention> PlanExtendedSpans(const SpanAttention& attention,
                                                  std::span<const PagedExtension> extensions,
                                                  at::Device device);

}  // namespace hone
