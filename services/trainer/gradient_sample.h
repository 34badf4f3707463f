// Estimates the share of the gradient that is exactly zero, without a pass over all of it.
#pragma once

#include <vector>

#include "common/model/parameters.h"

namespace hone {

// The same trained weights at every step, evenly spread: all of them, or 16,384.
class GradientSample {
 public:
  GradientSample() = default;
  explicit GradientSample(const Parameters& parameters);

  // It waits for the device.
  double ZeroRatio() const;

 private:
  struct Layer {
    Tensor grad;
    Tensor places;
  };

  std::vector<Layer> layers_;
};

}  // namespace hone
