// AdamW with clipping by the global norm, on the flat buffers of the trained weights.
#pragma once

#include <vector>

#include "common/model/parameters.h"
#include "hone/v1/spec.pb.h"

namespace hone {

class AdamW {
 public:
  AdamW(const v1::OptimSpec& spec, const Kernels& kernels,
        const std::vector<FlatParameters>& layers);

  // Applies the gradients and clears them. Returns their norm before clipping; if that is not
  // finite, the weights and moments stay as they were.
  double Step();

 private:
  v1::OptimSpec spec_;
  const Kernels& kernels_;
  std::vector<AdamWState> layers_;
  std::vector<Tensor> grads_;
  int64_t steps_ = 0;
};

}  // namespace hone
