// Turns the scored groups of one step into the trainer's batch.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "hone/v1/batch.pb.h"
#include "hone/v1/runs.pb.h"
#include "hone/v1/spec.pb.h"
#include "services/orchestrator/rl/group.h"

namespace hone {

// Why a group is left out of its batch, as the journal spells it.
inline constexpr std::string_view kDropStale = "stale";
inline constexpr std::string_view kDropZeroAdvantage = "zero_advantage";
inline constexpr std::string_view kDropTruncated = "truncated";

// Sets each sample's advantage and each left-out group's `drop_reason`, and fills in the part of
// `summary` that describes sampling.
v1::Batch CutBatch(int64_t step, std::span<Group> groups, const v1::RunSpec& spec,
                   v1::StepSummary& summary);

}  // namespace hone
