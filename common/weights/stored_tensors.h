// A checkpoint's dense tensors, whether or not it holds them in FP8, or each expert apart.
#pragma once

#include <filesystem>
#include <set>

#include "common/hub/safetensors_header.h"
#include "common/model/parameters.h"

namespace hone {

class StoredTensors {
 public:
  // `fp8_block` is ModelConfig's. Errors call the files `origin`.
  StoredTensors(TensorIndex index, std::vector<int64_t> fp8_block, std::filesystem::path origin);

  // As a TensorSource and a RangeSource.
  absl::StatusOr<Tensor> Read(const std::string& name, at::IntArrayRef shape) const;
  absl::StatusOr<Tensor> ReadRange(const std::string& name, at::IntArrayRef shape, int64_t begin,
                                   int64_t count) const;

  // The entries of the index that would go into those tensors.
  std::set<std::string> NamesFor(const TensorShapes& tensors) const;
  bool IsStoredApart(const std::string& name) const;

 private:
  absl::StatusOr<Tensor> ReadOne(const std::string& name, at::IntArrayRef shape) const;
  absl::StatusOr<Tensor> ReadExperts(const std::string& name, at::IntArrayRef shape, int64_t first,
                                     int64_t end) const;

  TensorIndex index_;
  TensorSource plain_;
  std::vector<int64_t> fp8_block_;
  std::filesystem::path origin_;
};

}  // namespace hone
