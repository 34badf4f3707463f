// Sums scored groups up, for a step or an evaluation.
#pragma once

#include <span>

#include "hone/v1/runs.pb.h"
#include "services/orchestrator/sampling/group.h"

namespace hone {

// Two or more samples were scored, and all alike.
bool HasEqualRewards(const Group& group);

// Sets what is known of a step before its groups are filtered.
void SummarizeStep(std::span<const Group> groups, v1::StepSummary& summary);

v1::Evaluation SummarizeEvaluation(std::span<const Group> groups, const v1::EvalSpec& spec);

// The chance that k of a task's `samples` completions, drawn at random, hold one of those that
// `passed`.
double PassAtK(int samples, int passed, int k);

}  // namespace hone
