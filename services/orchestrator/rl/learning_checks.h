// Watches a run's steps for the signs that it cannot learn, and says so in plain words.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "hone/v1/runs.pb.h"
#include "hone/v1/spec.pb.h"
#include "services/orchestrator/sampling/group.h"

namespace hone {

class LearningChecks {
 public:
  explicit LearningChecks(const v1::RunSpec& spec) : spec_(spec) {}

  // Takes each step once it is trained, and gives the warnings that are due.
  std::vector<std::string> Observe(const v1::StepSummary& step, std::span<const Group> groups);

 private:
  // A warning comes once a sign has lasted, and again only after many more steps.
  class Sign {
   public:
    explicit Sign(int64_t patience) : patience_(patience) {}
    bool IsDue(int64_t step, bool holds);
    int64_t steps() const { return in_a_row_; }

   private:
    int64_t patience_;
    int64_t in_a_row_ = 0;
    std::optional<int64_t> warned_at_;
  };

  const v1::RunSpec& spec_;
  Sign equal_rewards_{10};
  Sign nothing_left_{10};
  Sign truncated_{5};
  Sign collapsed_{5};
  Sign drifting_{3};
  std::optional<double> first_entropy_;
  double least_mismatch_ = 1;
};

}  // namespace hone
