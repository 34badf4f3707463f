// One version of a run's weights as it travels: a few flat buffers of bytes in host memory.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/model/parameters.h"
#include "hone/v1/batch.pb.h"

namespace hone {

// Of the layout, the hash, a delta's code and file, and the broadcast.
inline constexpr int32_t kWeightFormatVersion = 1;
// The most that is hashed, coded or sent in one piece, which bounds what a device needs for it.
inline constexpr int64_t kBucketBytes = int64_t{32} << 20;

struct PlacedTensor {
  std::string name;
  at::ScalarType type = at::kFloat;
  std::vector<int64_t> shape;
  int64_t offset = 0;  // in its part

  int64_t bytes() const;
  // With the zeros that follow it.
  int64_t padded_bytes() const;
  Tensor ViewIn(const Tensor& part) const;
};

// Tensors that share a buffer: as many as fit a bucket, or one that is larger.
struct PartLayout {
  std::vector<PlacedTensor> tensors;
  int64_t bytes = 0;

  // Only the padding is set.
  Tensor Allocate(const at::TensorOptions& options) const;
};

// It follows from the tensors' names, types and shapes, so that both ends find the same one.
struct WeightLayout {
  static std::shared_ptr<const WeightLayout> Of(std::vector<PlacedTensor> tensors);

  std::vector<PartLayout> parts;
  int64_t bytes = 0;
};

// A copy shares the buffers.
struct WeightImage {
  // Its values are not set. `device` is where they will be copied to or from.
  static WeightImage Allocate(std::shared_ptr<const WeightLayout> layout, at::Device device);

  bool empty() const { return layout == nullptr; }
  std::vector<Tensor> Buckets() const;
  NamedTensors Views() const;
  // For a model to load from. FP8 matrices are widened on `device`. Its errors are DataLoss.
  TensorSource Source(at::Device device) const;

  std::shared_ptr<const WeightLayout> layout;
  std::vector<Tensor> parts;
  v1::WeightVersion version;
  uint64_t hash = 0;
};

// Bytes on the host, page-locked if `device` is a GPU.
at::TensorOptions HostBytesFor(at::Device device);

// As safetensors spells the types that weights travel in.
std::string_view TypeName(at::ScalarType type);
absl::StatusOr<at::ScalarType> TypeNamed(std::string_view name);

absl::Status CheckWeightFormat(int32_t version);

}  // namespace hone
