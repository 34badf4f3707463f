// Turns the scored groups of one step into the trainer's batch.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "hone/v1/batch.pb.h"
#include "hone/v1/runs.pb.h"
#include "hone/v1/spec.pb.h"
#include "services/orchestrator/sampling/group.h"

namespace hone {

// Why a group is left out of its batch, as the journal spells it.
inline constexpr std::string_view kDropStale = "stale";
inline constexpr std::string_view kDropZeroAdvantage = "zero_advantage";
inline constexpr std::string_view kDropTruncated = "truncated";
inline constexpr std::string_view kDropFiltered = "filtered";
inline constexpr std::string_view kDropFailed = "failed";

// The first of the `rollout.steps_per_batch` steps that are sampled together with `step`.
int64_t FirstOfBatch(int64_t step, const v1::RunSpec& spec);

// Sets the scored group's `drop_reason`, and the `filter` of each sample that is left out.
void Screen(int64_t step, const v1::RunSpec& spec, int64_t vocab, Group& group);

// Takes screened groups. Sets each sample's advantage, and fills in the part of `summary` that
// describes sampling.
v1::Batch CutBatch(int64_t step, std::span<Group> groups, const v1::RunSpec& spec,
                   v1::StepSummary& summary);

// `scored` answers a ScoreBatch for this batch.
absl::Status SetOldLogprobs(const v1::BatchScored& scored, v1::Batch& batch);

}  // namespace hone
