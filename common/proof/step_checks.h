// The checks of a run's steps. Each gives what it found, as RunProofCheck takes it.
#pragma once

#include "common/proof/records.h"

namespace hone {

absl::StatusOr<std::string> CheckSteps(const TraceLines& trace);
// Of UpdatesOf.
absl::StatusOr<std::string> CheckUpdates(const Json& updates);

}  // namespace hone
