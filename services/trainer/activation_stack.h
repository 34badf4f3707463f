// Keeps of each layer's activations what `model.ac` says, from the forward pass to the backward.
#pragma once

#include <optional>
#include <vector>

#include "common/model/decoder.h"
#include "services/trainer/activation_offload.h"

namespace hone {

// The last layer is needed again at once, so it is always kept as it is.
class ActivationStack {
 public:
  // `auto` recomputes the first `auto_layers` whole.
  ActivationStack(const v1::RecomputeSpec& spec, int64_t auto_layers, const Decoder& decoder);

  void Push(DecoderLayer::Saved saved);
  // With all that Backward needs.
  DecoderLayer::Saved Pop(const Pass& pass);

 private:
  Recomputed PartsOf(int64_t layer) const;

  const v1::RecomputeSpec& spec_;
  const int64_t auto_layers_;
  const Decoder& decoder_;
  std::optional<ActivationOffload> offload_;
  std::vector<DecoderLayer::Saved> layers_;
};

}  // namespace hone
