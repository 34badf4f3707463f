// What changed in a bucket, at about two bytes for each 16-bit word that did.
//
// A change is the number of unchanged words before it, and what was added to the word. A bf16
// weight mostly moves to a neighbouring value, so both mostly fit a byte. In order, little-endian:
//
//   int32  changes, long gaps, long steps
//   int32  each long gap
//   int16  each long step
//   uint8  each change's gap, or 255 for the next long one
//   int8   each change's step, or -128 for the next long one
//
// The code of a bucket with no change is empty.
#pragma once

#include <ATen/ATen.h>

#include <span>

namespace hone {

// Buckets are bytes, a multiple of 64 of them. The work is done on the device of `after`, and the
// code is on the host.
at::Tensor CodeChanges(const at::Tensor& before, const at::Tensor& after);
// What a GPU runs. It gives the same bytes on any device.
at::Tensor CodeChangesWithAten(const at::Tensor& before, const at::Tensor& after);

// From a small sample.
int64_t EstimateCodeBytes(const at::Tensor& before, const at::Tensor& after);

// On the host. False if the code is not one for such a bucket, which is then partly changed.
bool ApplyChanges(std::span<const uint8_t> code, const at::Tensor& bucket);

}  // namespace hone
