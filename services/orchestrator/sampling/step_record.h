// What any loop tells the journal, the run folder and whoever watches the run.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "hone/v1/runs.pb.h"
#include "hone/v1/workers.pb.h"

namespace hone {

// What trainers lowered the micro-batch's tokens to, by the step in which memory ran out.
using Splits = std::map<int64_t, int64_t>;

class StepRecord {
 public:
  virtual ~StepRecord() = default;

  // For a batch that has no groups. `cursor` is the data cursor after its rows.
  virtual absl::Status RowsBatched(int64_t step, int64_t cursor) = 0;
  // Also for a step that is replayed.
  virtual absl::Status StepTrained(const v1::StepSummary& summary,
                                   const v1::BatchTrained& reply) = 0;
  virtual absl::Status Evaluated(const v1::Evaluation& evaluation) = 0;

  virtual void SetTotalSteps(int64_t steps) = 0;
  virtual void Warn(const std::string& message) = 0;
};

}  // namespace hone
