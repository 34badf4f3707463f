// What a loop that samples tells, besides, of its groups.
#pragma once

#include <cstdint>
#include <span>

#include "services/orchestrator/sampling/group.h"
#include "services/orchestrator/sampling/step_record.h"

namespace hone {

class RunRecord : public StepRecord {
 public:
  // A step's life, in order, until StepTrained. Refilling issues it more groups. `cursor` is the
  // data cursor after them.
  virtual absl::Status GroupsIssued(int64_t step, std::span<const Group> groups,
                                    int64_t cursor) = 0;
  virtual absl::Status BatchCut(int64_t step, std::span<const Group> groups) = 0;
  virtual absl::Status BatchShipped(int64_t step, std::span<const Group> groups) = 0;

  // Before Evaluated.
  virtual absl::Status EvaluationSampled(int64_t step, std::span<const Group> groups) = 0;
  // Called for every group, with seconds since the Unix epoch.
  virtual void FirstTokenSampled(double time) = 0;
};

}  // namespace hone
