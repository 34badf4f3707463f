// What the RL loop tells the journal, the run folder and whoever watches the run.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "hone/v1/batch.pb.h"
#include "hone/v1/runs.pb.h"
#include "services/orchestrator/rl/group.h"

namespace hone {

class RunRecord {
 public:
  virtual ~RunRecord() = default;

  // A step's life, in order. `cursor` is the data cursor after its groups.
  virtual absl::Status GroupsIssued(int64_t step, std::span<const Group> groups,
                                    int64_t cursor) = 0;
  virtual absl::Status BatchCut(int64_t step, std::span<const Group> groups) = 0;
  virtual absl::Status BatchShipped(int64_t step, std::span<const Group> groups) = 0;
  virtual absl::Status StepTrained(const v1::StepSummary& summary,
                                   const v1::WeightVersion& version) = 0;

  virtual absl::Status Evaluated(const v1::Evaluation& evaluation,
                                 std::span<const Group> groups) = 0;

  virtual void SetTotalSteps(int64_t steps) = 0;
  // Called for every group, with seconds since the Unix epoch.
  virtual void FirstTokenSampled(double time) = 0;
  virtual void Warn(const std::string& message) = 0;
};

}  // namespace hone
