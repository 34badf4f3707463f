// Walks a data set's examples a batch at a time, passing over rows with nothing to train.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "services/orchestrator/data/examples.h"
#include "services/orchestrator/sampling/step_record.h"

namespace hone {

struct DrawnBatch {
  v1::TokenForest forest;  // empty once the visits have run out
  v1::StepSummary summary;
};

class ExampleFeed {
 public:
  static constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

  // The examples and the record must outlive it. With no record it warns of nothing.
  ExampleFeed(const Examples& examples, int64_t visits, int64_t cursor, StepRecord* record);

  // It stops at either limit, and at the end of an epoch: adding epochs then changes no earlier
  // batch.
  absl::StatusOr<DrawnBatch> Take(int64_t rows, int64_t tokens = kNoLimit);

  // Sums up the rows that were too long so far, if any were.
  void WarnOfLongRows() const;

  int64_t cursor() const { return cursor_; }

 private:
  absl::Status NoteLongRow(int64_t row, const absl::Status& skipped);

  const Examples& examples_;
  const int64_t visits_;
  int64_t cursor_;
  StepRecord* record_;
  std::vector<bool> known_long_;
  int64_t skipped_rows_ = 0;
  int64_t truncated_rows_ = 0;
};

// Exact for a small data set. For a large one it is judged from the rows that come first.
absl::StatusOr<int64_t> StepsPerEpoch(const Examples& examples, int64_t batch_size);

}  // namespace hone
