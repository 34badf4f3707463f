// Some indexes along a tensor's dimension. Consecutive ones are read as a view, with no copy.
#pragma once

#include <algorithm>
#include <vector>

#include "common/kernels/kernels.h"

namespace hone {

class Selection {
 public:
  Selection(const std::vector<int64_t>& indexes, at::Device device)
      : first_(indexes.empty() ? 0 : indexes.front()), size_(std::ssize(indexes)) {
    const auto jumps = [](int64_t index, int64_t next) { return next != index + 1; };
    if (std::ranges::adjacent_find(indexes, jumps) != indexes.end()) {
      scattered_ = ToDevice(indexes, device);
    }
  }

  int64_t size() const { return size_; }

  Tensor Of(const Tensor& whole, int64_t dim) const {
    return scattered_.defined() ? whole.index_select(dim, scattered_)
                                : whole.narrow(dim, first_, size_);
  }
  // No index may repeat.
  void Put(const Tensor& part, const Tensor& whole, int64_t dim) const {
    if (scattered_.defined()) {
      whole.index_copy_(dim, scattered_, part);
    } else {
      Of(whole, dim).copy_(part);
    }
  }
  void Add(const Tensor& part, const Tensor& whole, int64_t dim) const {
    if (scattered_.defined()) {
      whole.index_add_(dim, scattered_, part.to(whole.scalar_type()));
    } else {
      Of(whole, dim).add_(part);
    }
  }

 private:
  int64_t first_;
  int64_t size_;
  Tensor scattered_;  // int64; undefined if they are consecutive
};

}  // namespace hone
