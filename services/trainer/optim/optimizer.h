// A run's optimizer, with clipping by the global norm, on the flat buffers of the trained weights.
#pragma once

#include <memory>
#include <vector>

#include "common/model/parameters.h"
#include "hone/v1/spec.pb.h"
#include "services/trainer/optim/elementwise.h"
#include "services/trainer/optim/groups.h"
#include "services/trainer/optim/state_store.h"
#include "services/trainer/optim/whole_updates.h"

namespace hone {

class Optimizer {
 public:
  // `shards` are the ranks that hold the parts of `parameters`. Null is this one alone.
  Optimizer(const v1::RunSpec& spec, const Backend& backend, const Parameters& parameters,
            std::shared_ptr<Communicator> shards = nullptr);

  // Clips, applies and clears the gradients, and refreshes `value`. `lr` is the schedule's rate for
  // optim.lr; other rates scale with it. Returns the norm before clipping. If that is not finite,
  // the gradients are cleared and nothing else changes. Collective.
  double Step(double lr);
  // How far the last step moved the weights of all the shards.
  double update_norm() const { return update_norm_; }

  // Live views of all the state, named after the trained tensors. A run goes on bit for bit once
  // saved ones are copied into them. No copy to or from the host is in flight between steps.
  const NamedSlices& Slices() const { return state_; }
  // Those of them that are whole, in their shapes.
  NamedTensors State() const;
  int64_t Bytes() const;

 private:
  void AddGroup(const TensorGroup& group, const v1::OptimSpec& optim);
  void AddElementwise(const TensorGroup& group, const ElementwiseRule& rule,
                      std::vector<Piece>& pieces);
  void AddAdafactor(const TensorGroup& group);
  void AddWhole(const TensorGroup& group, const v1::OptimSpec& optim);
  // On the device, and empty on all ranks but the owner.
  Tensor OwnedState(const std::string& name, std::vector<int64_t> shape, at::ScalarType type);

  Backend backend_;
  Backend home_;  // where the parameters are kept and updated
  std::shared_ptr<Communicator> shards_;
  double max_norm_;
  double update_norm_ = 0;
  StateStore store_;
  // A step runs these three in turn.
  std::vector<Piece> pieces_;
  std::vector<WholeUpdate> whole_updates_;
  std::vector<Piece> last_pieces_;
  std::vector<Tensor> grads_;
  std::vector<Tensor> frozen_grads_;  // the parts of those that belong to no trained tensor
  Tensor steps_ = at::zeros({1}, at::kLong);
  NamedSlices state_ = {{"step", {.shape = {1}, .values = steps_, .everywhere = true}}};
};

}  // namespace hone
