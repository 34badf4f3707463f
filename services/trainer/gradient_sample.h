// Estimates the share of the gradient that is exactly zero, without a pass over all of it.
#pragma once

#include <vector>

#include "common/collectives/communicator.h"
#include "common/model/parameters.h"

namespace hone {

// The same trained weights at every step, evenly spread: all of them, or 16,384.
class GradientSample {
 public:
  GradientSample() = default;
  explicit GradientSample(const Parameters& parameters);

  // It waits for the device. `shards` are the ranks that hold the parts, which all call it.
  double ZeroRatio(Communicator* shards = nullptr) const;

 private:
  struct Layer {
    Tensor grad;
    Tensor places;
  };

  std::vector<Layer> layers_;
  int64_t count_ = 0;  // over all ranks
};

}  // namespace hone
