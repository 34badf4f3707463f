// A matrix in 4-bit NormalFloat, laid out as bitsandbytes lays it out, and its ATen arithmetic.
//
// The matrix is flattened by rows and cut into blocks, which may span rows. A weight is one of 16
// levels times its block's scale. With double quantization, a scale is in turn one of 256 levels
// times the scale of its run of blocks, plus an offset.
#pragma once

#include <ATen/ATen.h>

#include <optional>

#include "common/kernels/nf4_view.h"

namespace hone {

using at::Tensor;

struct NestedScales {
  Tensor levels;  // [256], fp32
  Tensor scales;  // [ceil(blocks / block)], fp32
  int64_t block = 0;
  float offset = 0;
};

struct Nf4Weight {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t block = 0;  // a power of two from 32, as is `nested->block`
  Tensor codes;       // [ceil(rows * columns / 2)], uint8, the first of a pair in the high half
  Tensor scales;      // [blocks], fp32; if `nested`, uint8
  std::optional<NestedScales> nested;

  Nf4View View() const;
};

// The blocks of `weight` [rows, columns], with plain scales.
Nf4Weight QuantizeBlocks(const Tensor& weight);

// Double quantization, of plain scales.
Nf4Weight NestScales(Nf4Weight weight);

// Turns codes into values. Once made it only queues work, so a graph can record it.
class Nf4Reader {
 public:
  explicit Nf4Reader(Nf4Weight weight);

  const Nf4Weight& weight() const { return weight_; }

  // Fills the contiguous `out` [count, columns] with the rows from `first` on.
  void Read(int64_t first, const Tensor& out) const;
  // In fp32.
  Tensor Rows(const Tensor& ids) const;

 private:
  // [rows, runs]: the scale of each of the equal runs that no block's edge cuts.
  Tensor RunScales() const;
  // `select` takes the wanted rows from a tensor that has them all.
  void Decode(const std::function<Tensor(const Tensor&)>& select, const Tensor& run_scales,
              const Tensor& out) const;

  Nf4Weight weight_;
  Tensor pairs_;  // [256], int64: the two fp32 levels of each byte
};

}  // namespace hone
