// A run's optimizer, with clipping by the global norm, on the flat buffers of the trained weights.
#pragma once

#include <vector>

#include "common/model/parameters.h"
#include "hone/v1/spec.pb.h"

namespace hone {

class Optimizer {
 public:
  Optimizer(const v1::RunSpec& spec, const Backend& backend, const Parameters& parameters);

  // Clips, applies and clears the gradients, and refreshes `value`. `lr` is the schedule's rate for
  // optim.lr; other rates scale with it. Returns the norm before clipping. If that is not finite,
  // the gradients are cleared and nothing else changes.
  double Step(double lr);

  // Live views of all the state, named after the trained tensors. A run goes on bit for bit once
  // saved ones are copied into them.
  NamedTensors State() const { return state_; }

 private:
  v1::OptimSpec spec_;
  const Kernels& kernels_;
  std::vector<AdamWState> layers_;
  std::vector<Tensor> grads_;
  Tensor steps_ = at::zeros({1}, at::kLong);
  NamedTensors state_ = {{"step", steps_}};
};

}  // namespace hone
