// The NF4 matrices of a checkpoint that transformers saved with bitsandbytes.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "common/hub/safetensors_header.h"
#include "common/kernels/reference/nf4.h"
#include "common/model/parameters.h"

namespace hone {

class Nf4Checkpoint {
 public:
  // Checks each matrix's state, and takes its codes and scales out of `index`.
  static absl::StatusOr<Nf4Checkpoint> Extract(TensorIndex& index,
                                               const std::filesystem::path& folder);

  // Keyed as the dense tensors would be. Their tensors are undefined.
  const std::map<std::string, Nf4Weight>& matrices() const { return matrices_; }

  absl::StatusOr<Nf4Weight> Read(const std::string& name, at::IntArrayRef shape,
                                 at::Device device) const;

 private:
  std::filesystem::path folder_;
  std::map<std::string, Nf4Weight> matrices_;
  TensorSource source_;
};

}  // namespace hone
