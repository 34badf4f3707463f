// The bytes that each part of a run takes on its device.
#pragma once

#include <cstdint>
#include <optional>

#include "common/base/devices.h"
#include "common/hub/adapter_layout.h"
#include "common/spec/layer_sizes.h"
#include "hone/v1/spec.pb.h"

namespace hone {

double CountValues(const TensorShapes& shapes);
int64_t FrozenBytes(const ModelConfig& model, bool nf4, int64_t value_bytes);

// Its arguments must outlive it.
class RunSizes {
 public:
  RunSizes(const ModelConfig& model, const std::optional<AdapterLayout>& lora,
           const std::optional<ModelConfig>& teacher, const v1::RunSpec& spec, int64_t value_bytes,
           bool gpu, std::optional<DeviceSharers> sharers = {});

  // On this device.
  int64_t trainers() const { return trainers_; }
  int64_t servers() const { return servers_; }
  int64_t processes() const { return trainers_ + (split_ ? servers_ : 0); }
  // The ranks, wherever they are, that hold one copy of the weights between them.
  int64_t shards() const { return shards_; }

  // What tenants share: the base of an adapter, and the teacher.
  int64_t SharedWeights() const;
  // Every copy of the trained ones, with their gradients and the optimizer's state.
  int64_t OwnWeights() const;
  // The part of that which is the gradients and the optimizer's state.
  int64_t OptimizerState() const;
  // What one rank holds of sharded layers, and of their gradients, while it uses them.
  int64_t GatheredWeights() const;
  int64_t Page() const;
  // The recurrent layers' state, of one prompt or sequence. 0 if there are none.
  int64_t State() const;

  // These seven are for one token. One layer's activations:
  int64_t LayerToken() const;
  // What is left of those when the layer is recomputed whole.
  int64_t RecomputedToken() const;
  // A pass of the trainer with `model.ac`, where `auto` recomputes nothing.
  int64_t TrainedToken() const;
  // The same where `auto` recomputes everything.
  int64_t LeastTrainedToken() const;
  // What the backward pass of one layer really holds at once, besides what the layer keeps.
  int64_t BackwardToken() const;
  // A pass of the teacher.
  int64_t TeacherToken() const;
  // What attention across the ranks of `cp` adds to a pass.
  int64_t ExchangedToken() const;

  int64_t SampledLogits(int64_t rows) const { return rows * model_.vocab * 4; }
  // With their gradient, which in fp32 takes their place. Or the teacher's, if those are more.
  int64_t TrainedLogits(int64_t rows) const;

 private:
  double TrainedValues() const;
  int64_t SelectiveSaving() const;

  const ModelConfig& model_;
  const std::optional<AdapterLayout>& lora_;
  const std::optional<ModelConfig>& teacher_;
  const v1::RunSpec& spec_;
  const int64_t value_;
  const bool gpu_;  // on a CPU, offloading saves nothing
  const bool split_;
  const int64_t trainers_;
  const int64_t servers_;
  const int64_t shards_;
  const double kept_;  // the copies of a trainer's weights that the ranks keep on this device
  const LayerValues layer_;
  const bool dora_;
  const bool offload_;
};

}  // namespace hone
