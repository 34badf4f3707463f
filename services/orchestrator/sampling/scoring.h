// What a sampled group asks of its rewards, and how their answer joins the environment's.
#pragma once

#include <vector>

#include "services/orchestrator/rewards/judge.h"
#include "services/orchestrator/sampling/group.h"

namespace hone {

// The name under which the sum of an episode's step rewards is logged.
inline constexpr char kEnvironmentReward[] = "environment";

// It has no completion for a failed episode, and none at all for a task with no rewards.
ScoreJob MakeScoreJob(const Group& group);

// `scores` answer that job.
void SetScores(std::vector<Score> scores, Group& group);

}  // namespace hone
