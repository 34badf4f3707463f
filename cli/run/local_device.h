// The devices that `hone run` would use, or a named card, as a plan needs them.
#pragma once

#include "common/base/cards.h"
#include "common/spec/forecast.h"

namespace hone {

// It asks nvidia-smi about GPUs, since starting CUDA needs LibTorch.
TargetDevice LocalDevice(const v1::RunSpec& spec);

// One for a lone trainer and its servers. With several ranks, one for each process.
TargetDevice NamedDevice(const v1::RunSpec& spec, const Card& card);

}  // namespace hone
