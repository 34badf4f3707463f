// One matrix for each of a layer's experts, applied to the rows that were sent to each.
#pragma once

#include <optional>
#include <vector>

#include "common/kernels/matrix.h"

namespace hone {

// Rows in consecutive groups, one for each expert. A group may be empty.
class RowGroups {
 public:
  struct Span {
    int64_t group = 0;
    int64_t begin = 0;
    int64_t rows = 0;
  };

  RowGroups() = default;
  // counts: [groups], int64.
  explicit RowGroups(Tensor counts)
      : counts_(std::move(counts)), ends_(counts_.cumsum(0, at::kInt)) {}

  const Tensor& counts() const { return counts_; }
  const Tensor& ends() const { return ends_; }

  // Those with rows. The first call waits for the device.
  const std::vector<Span>& spans() const {
    if (spans_) return *spans_;
    const Tensor ends = ends_.cpu();
    const int32_t* end = ends.const_data_ptr<int32_t>();
    spans_.emplace();
    for (int64_t group = 0, begin = 0; group < ends.size(0); begin = end[group++]) {
      if (end[group] > begin) spans_->push_back({group, begin, end[group] - begin});
    }
    return *spans_;
  }

 private:
  Tensor counts_;
  Tensor ends_;
  mutable std::optional<std::vector<Span>> spans_;
};

struct GroupedUse {
  bool grouped = true;   // otherwise the experts' products run one after another
  bool frozen = false;   // see Kernels::LayerMatrix
  bool adapter = false;  // so it is never quantized
};

// Of W [groups, rows, columns]. Inputs are contiguous, and have at least one row.
class GroupedMatrix {
 public:
  virtual ~GroupedMatrix() = default;
  // Each group of x times its W^T, or with `transposed` its W.
  virtual Tensor Times(const Tensor& x, const RowGroups& groups, bool transposed) const = 0;
  // Adds each group's grad^T * x to its part of `sum`, which is like W, in fp32.
  virtual void AddGradient(const Tensor& grad, const Tensor& x, const RowGroups& groups,
                           const Tensor& sum) const = 0;
  // Whether those two wait for the device.
  virtual bool waits() const = 0;
};

}  // namespace hone
