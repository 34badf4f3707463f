// Gets a group's scores from one reward, so that a completion that breaks the call costs only
// itself.
#pragma once

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/python/code_host.h"

namespace hone {

struct GroupScores {
  std::vector<v1::CompletionScore> scores;  // one for each completion
  std::vector<v1::Failure> failures;        // all that were met, even if a second try went well
};

// If the call fails, each completion is tried alone. Those that pass are then scored together,
// since a reward may compare them. `done` is called as CodeHost::Call's is.
void ScoreGroup(CodeHost& host, bool concurrent, v1::ScoreRequest request,
                std::function<void(absl::StatusOr<GroupScores>)> done);

}  // namespace hone
