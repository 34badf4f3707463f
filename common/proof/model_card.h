// The README.md beside a run's result, in the form that the Hugging Face hub shows.
#pragma once

#include "absl/status/status.h"
#include "common/proof/records.h"

namespace hone {

// It leaves alone a README.md that someone has written or changed.
absl::Status WriteModelCard(const v1::RunSpec& spec, const Json& summary, const TraceLines& trace);

}  // namespace hone
