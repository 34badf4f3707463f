// The update rules that treat each weight alike, for UpdateInTiles.
#pragma once

#include <string>
#include <vector>

#include "common/kernels/backend.h"
#include "hone/v1/spec.pb.h"
#include "services/trainer/optim/stretch.h"

namespace hone {

struct StateKind {
  std::string name;
  at::ScalarType type;
  int64_t block = 1;  // weights for each entry
};

struct ElementwiseRule {
  std::vector<StateKind> state;  // in the order of Stretch::state
  Update update;
};

// For Muon it only adds up the momentum, and leaves that in the gradient's place.
ElementwiseRule RuleFor(v1::OptimizerType type, const v1::OptimSpec& optim, const Backend& backend,
                        at::ScalarType moment_type);

}  // namespace hone
