// The weights that a model starts from: dense, quantized as they load, or stored in NF4.
#pragma once

#include <filesystem>

#include "common/hub/model_config.h"
#include "common/model/parameters.h"

namespace hone {

// Each reads one module at a time, when it is asked, and keeps nothing. Thread-safe.
struct BaseWeights {
  TensorSource source;     // gives an NF4 matrix dequantized, in fp32, and the rest as stored
  MatrixSource quantized;  // set for an NF4 base
  RangeSource ranges;      // of the tensors that a folder stores dense
  bool experts_apart = false;
  bool has_tower = false;
};

// A model folder's weights. It refuses a layer's tensor that the decoder would leave out, but
// `config` may have fewer layers than the folder's own. `quantize` changes nothing for a checkpoint
// that is in NF4 already.
absl::StatusOr<BaseWeights> OpenBaseWeights(const std::filesystem::path& folder,
                                            const ModelConfig& config, const Backend& backend,
                                            bool quantize);

// `dense`, with the matrices of its layers in NF4.
BaseWeights Quantized(TensorSource dense, const ModelConfig& config, const Backend& backend);

}  // namespace hone
