// What a loop that samples tells, besides, of its groups.
#pragma once

#include <cstdint>
#include <span>

#include "common/artifacts/checkpoint.h"
#include "services/orchestrator/sampling/group.h"
#include "services/orchestrator/sampling/step_record.h"

namespace hone {

// A batch whose file can be trained on again.
struct KeptBatch {
  int64_t step = 0;
  // Where the next step begins.
  int64_t cursor = 0;
  int64_t next_group_id = 0;
  uint32_t crc32c = 0;
  v1::StepSummary summary;  // of its sampling
};

class RunRecord : public StepRecord {
 public:
  // A step's life, in order, until StepTrained. Refilling issues it more groups. `cursor` is the
  // data cursor after them.
  virtual absl::Status GroupsIssued(int64_t step, std::span<const Group> groups,
                                    int64_t cursor) = 0;
  virtual absl::Status BatchCut(int64_t step, std::span<const Group> groups) = 0;
  virtual absl::Status BatchShipped(int64_t step, std::span<const Group> groups) = 0;
  virtual absl::Status BatchKept(const KeptBatch& batch) = 0;

  // Before Evaluated.
  virtual absl::Status EvaluationSampled(int64_t step, std::span<const Group> groups) = 0;
  // Called for every group, with seconds since the Unix epoch.
  virtual void FirstTokenSampled(double time) = 0;
};

}  // namespace hone
