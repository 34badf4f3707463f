// Attention in which each query reads only the keys that an indexer chose for it.
//
// All heads read one table of latents, each both a key and, in its first part, a value. The table
// is a pass's own rows, or the cache.
#pragma once

#include "common/model/pass.h"

namespace hone {

// Of a pass's rows.
struct IndexQueries {
  Tensor queries;  // [rows, heads, dim]
  Tensor weights;  // [rows, heads], fp32
};

class SparseAttention {
 public:
  SparseAttention(const Pass& pass, int64_t top_k);

  // [rows, at most top_k] places in the table, int32. Of equal scores the earlier key wins.
  // keys: [places, dim].
  Tensor Choose(const IndexQueries& index, const Tensor& keys) const;

  struct Inputs {
    Tensor queries;  // [rows, heads, width], scaled already
    Tensor latents;  // [places, width]
    Tensor chosen;
    int64_t value_width = 0;
  };
  // [rows, heads, value_width].
  Tensor Forward(const Inputs& in) const;
  // The gradients of the queries and of the latents.
  std::array<Tensor, 2> Backward(const Tensor& grad, const Inputs& in) const;

 private:
  // Consecutive rows that are the last of these places, each of which sees those up to its own.
  struct Run {
    int64_t first_row = 0;
    int64_t rows = 0;
    Tensor places;
  };
  struct Gathered {
    Tensor places;
    Tensor latents;        // [rows, chosen, width]
    Tensor probabilities;  // [rows, heads, chosen], fp32
  };

  template <typename Visit>
  void ForEachBand(const Inputs& in, const Visit& visit) const;

  std::vector<Run> runs_;
  int64_t width_ = 0;  // of what is chosen
  Tensor unused_;      // [rows, width]: where a row sees fewer keys than that
};

}  // namespace hone
