// Where an optimizer keeps its state, and how much of it there is.
#pragma once

#include "hone/v1/spec.pb.h"

namespace hone {

// Whether the state lives in the host's memory between steps.
bool OffloadsOptimizer(const v1::RunSpec& spec);

// The state of each trained weight, wherever it lives.
double OptimizerBytesPerParameter(const v1::RunSpec& spec);

// The part of that which stays on the device.
double OptimizerDeviceBytesPerParameter(const v1::RunSpec& spec);

}  // namespace hone
