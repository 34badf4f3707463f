// Takes a copy of a trainer's new weights for the rollout servers, in the form that they travel in.
#pragma once

#include <memory>
#include <optional>

#include "common/weights/base_model.h"
#include "common/weights/weight_transport.h"
#include "services/trainer/parallel/mesh.h"
#include "services/trainer/parallel/whole_tensors.h"

namespace hone {

class WeightShelf;
struct PartLayout;
struct WeightLayout;

class WeightPublisher {
 public:
  // All must outlive it. `in_process` is null unless the process has a rollout service.
  WeightPublisher(const v1::RunSpec& spec, const BaseModel& base, InProcessWeights* in_process);

  // Collective. Only the first rank's result has a location, and only if the weights are `served`.
  absl::StatusOr<v1::PublishedWeights> Publish(const v1::WeightVersion& version, bool served,
                                               const Parameters& parameters, const Mesh& mesh);

  const v1::RunSpec& spec() const { return spec_; }
  at::Device device() const { return base_.backend.device; }
  const std::shared_ptr<WeightShelf>& shelf() const { return shelf_; }

 private:
  void LayOut(const Parameters& parameters, const Mesh& mesh);
  NamedTensors Gather(const PartLayout& part) const;
  Tensor Pack(const PartLayout& part);

  const v1::RunSpec& spec_;
  const BaseModel& base_;
  InProcessWeights* const in_process_;
  const std::shared_ptr<WeightShelf> shelf_;

  // From the first publication on.
  std::optional<WholeTensors> values_;
  std::shared_ptr<const WeightLayout> layout_;
  NamedTensors scales_;  // of a matrix that has been packed, until their own turn
};

}  // namespace hone
