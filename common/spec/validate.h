// The ranges and combinations that a spec must keep to. Resolve calls it last.
#pragma once

#include "absl/status/status.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// An error's message opens with the dotted key at fault.
absl::Status Validate(const v1::RunSpec& spec);

// Only what YAML cannot say but a message from the wire can: unknown fields and enum numbers, NaN,
// infinity, and `kwargs` that are not JSON. The spec need not be resolved.
absl::Status ValidateWireValues(const v1::RunSpec& spec);

// The rules that depend on what `device` and `model.dtype` turn out to be, where they are `auto`.
absl::Status ValidateForDevice(const v1::RunSpec& spec, bool gpu, bool bf16);

}  // namespace hone
