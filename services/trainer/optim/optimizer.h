// A run's optimizer, with clipping by the global norm, on the flat buffers of the trained weights.
#pragma once

#include <vector>

#include "common/model/parameters.h"
#include "hone/v1/spec.pb.h"
#include "services/trainer/optim/elementwise.h"
#include "services/trainer/optim/groups.h"
#include "services/trainer/optim/state_store.h"

namespace hone {

class Optimizer {
 public:
  Optimizer(const v1::RunSpec& spec, const Backend& backend, const Parameters& parameters);

  // Clips, applies and clears the gradients, and refreshes `value`. `lr` is the schedule's rate for
  // optim.lr; other rates scale with it. Returns the norm before clipping. If that is not finite,
  // the gradients are cleared and nothing else changes.
  double Step(double lr);

  // Live views of all the state, named after the trained tensors. A run goes on bit for bit once
  // saved ones are copied into them. No copy to or from the host is in flight between steps.
  NamedTensors State() const { return state_; }

 private:
  void AddGroup(const TensorGroup& group, const v1::OptimSpec& optim);
  void AddElementwise(const TensorGroup& group, const ElementwiseRule& rule);
  void AddAdafactor(const TensorGroup& group);

  Backend backend_;
  double max_norm_;
  StateStore store_;
  std::vector<Piece> pieces_;
  std::vector<Tensor> grads_;
  std::vector<Tensor> frozen_grads_;  // the parts of those that belong to no trained tensor
  Tensor steps_ = at::zeros({1}, at::kLong);
  NamedTensors state_ = {{"step", steps_}};
};

}  // namespace hone
