// The arithmetic that training a model needs, for MFU. Recomputation is not counted.
#pragma once

#include <optional>

#include "common/hub/adapter_layout.h"

namespace hone {

// Forward and backward.
struct TrainingFlops {
  double per_row = 0;       // through the layers' matrices
  double per_target = 0;    // through the head
  double per_attended = 0;  // for each token that a row attends to
};

TrainingFlops CountTrainingFlops(const ModelConfig& model,
                                 const std::optional<AdapterLayout>& lora);

}  // namespace hone
