// Loading weights, and the flat buffers that hold the ones being trained.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/hub/model_layout.h"
#include "common/kernels/backend.h"

namespace hone {

// Keyed as Hugging Face's files are.
using NamedTensors = std::map<std::string, Tensor>;

// Gives the named tensor in that shape, in any type and on any device.
using TensorSource =
    std::function<absl::StatusOr<Tensor>(const std::string& name, at::IntArrayRef shape)>;

using MatrixSource = std::function<absl::StatusOr<std::unique_ptr<Matrix>>(const Stack& stack)>;

// Where a trained tensor lies in its layer's buffers.
struct FlatTensor {
  std::string name;
  int64_t offset = 0;
  std::vector<int64_t> shape;
};

// One layer's trainable weights.
struct FlatParameters {
  Tensor master;  // what the optimizer updates
  Tensor grad;    // fp32
  Tensor value;   // what the model computes with; `master` itself if their types are the same
  std::vector<FlatTensor> tensors;  // in order
  // If set, frozen weights lie between them: leave those alone, and ignore their gradients.
  // Otherwise a gap is padding, which is zero in all three buffers.
  bool has_frozen_gaps = false;
};

struct Parameters {
  at::ScalarType master_type = at::kFloat;
  std::vector<FlatParameters> layers;
  // Views of those buffers.
  NamedTensors masters;
  NamedTensors grads;
  NamedTensors values;
};

// The matrix of a product, and its gradient if it is trained.
struct Projection {
  std::shared_ptr<const Matrix> matrix;
  Tensor grad;
};

// The part of a model that an adapter holds its own values for.
struct Replacements {
  std::map<std::string, std::string> names;  // in the adapter, by those in the model
  TensorSource base;                         // for the rest of a stack that has such a part
};

struct WeightLoader {
  Backend backend;
  TensorSource source;
  Parameters* trainable = nullptr;  // null loads frozen weights
  // If set, frozen weights stay plain tensors, and are listed here so that they can be overwritten.
  NamedTensors* replaceable = nullptr;
  // If set, it makes the decoder layers' frozen matrices, and `source` is not asked for them.
  MatrixSource quantized;
  // If set, a stack with none of these parts is not loaded, and its weight is undefined.
  const Replacements* replacements = nullptr;

  // A weight for each stack. Trainable ones share a new entry of `trainable->layers`.
  absl::StatusOr<std::vector<Weight>> LoadLayer(std::span<const Stack> stacks) const;
  Projection Project(Weight weight) const;
};

}  // namespace hone
