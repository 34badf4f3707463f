// The 64-bit hash by which a trainer and a server agree on weights. It detects accidents, and is no
// defence against an attacker.
//
// Each 64-bit word of each padded tensor is mixed with the tensor's name and its place there, and
// the results are summed. A sum has no order, so any device and any threads get the same one.
#pragma once

#include "common/weights/transfer/weight_image.h"

namespace hone {

// On the part's device. The hash of all weights is the sum of their parts'.
uint64_t HashPart(const PartLayout& layout, const Tensor& part);
// What a GPU runs. It works on any device.
uint64_t HashPartWithAten(const PartLayout& layout, const Tensor& part);

uint64_t HashImage(const WeightImage& image);

}  // namespace hone
