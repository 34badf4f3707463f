// Several fp32 tensors, read and written as one long vector.
#pragma once

#include <span>
#include <vector>

#include "common/kernels/kernels.h"

namespace hone {

// Indexes are int64, ascending, and on device().
class JoinedVector {
 public:
  // They are contiguous, and on one device. It keeps views of them.
  explicit JoinedVector(std::span<const Tensor> tensors);

  int64_t size() const { return starts_.back(); }
  at::Device device() const { return pieces_.front().device(); }
  // Flat, not empty, and short enough that a copy of one does not matter. None spans two tensors.
  const std::vector<Tensor>& pieces() const { return pieces_; }
  int64_t start(size_t piece) const { return starts_[piece]; }

  // [pieces]: the largest magnitude in each, or NaN if it has one.
  Tensor Largest() const;
  Tensor Read(const Tensor& indexes) const;
  // Leaves zeros in their place.
  Tensor Take(const Tensor& indexes) const;
  void Add(const Tensor& indexes, const Tensor& values) const;
  void Add(const JoinedVector& other) const;
  void Fill(float value) const;

 private:
  // Calls visit(piece, the indexes within it, their part of `values`).
  template <typename Visit>
  void ForEachPiece(const Tensor& indexes, const Tensor& values, const Visit& visit) const;

  std::vector<Tensor> pieces_;
  std::vector<int64_t> starts_ = {0};  // and the end
};

}  // namespace hone
