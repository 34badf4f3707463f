// The dropout of an adapter's inputs in one pass.
//
// A mask is a function of the step and of each token's place in the batch, so it is the same
// however the batch is cut, and when a layer is computed again.
#pragma once

#include <cstdint>
#include <span>

#include "common/kernels/kernels.h"

namespace hone {

class Dropout {
 public:
  // `row_keys` tell apart the pass's rows from all others of the step.
  Dropout(double rate, uint64_t seed, std::span<const uint64_t> row_keys, at::Device device);

  // bool [rows, columns]: the values that stay. Each `use` has its own.
  Tensor Mask(uint64_t use, int64_t columns) const;
  // It is its own backward pass.
  Tensor Apply(const Tensor& x, const Tensor& mask) const;

 private:
  double rate_;
  uint64_t seed_;
  Tensor row_hashes_;  // int32 [rows, 1], all odd
};

}  // namespace hone
