#include "services/orchestrator/sft/example_feed.h"

#include <algorithm>

#include "common/base/status.h"

namespace hone {
namespace {

constexpr int64_t kSkippedRowsToName = 5;
// About a second of tokenizing.
constexpr int64_t kSurveyedTokens = 1 << 19;
constexpr int64_t kSurveyedRows = 4096;

}  // namespace

ExampleFeed::ExampleFeed(const Examples& examples, int64_t visits, int64_t cursor,
                         StepRecord* record)
    : examples_(examples),
      visits_(visits),
      cursor_(cursor),
      record_(record),
      known_long_(examples.size()) {}

absl::StatusOr<DrawnBatch> ExampleFeed::Take(int64_t rows, int64_t tokens) {
  DrawnBatch batch;
  v1::StepSummary& summary = batch.summary;
  summary.set_skipped_rows(0);
  summary.set_truncated_rows(0);
  while (cursor_ < visits_ && batch.forest.segments_size() < rows && summary.tokens() < tokens &&
         (batch.forest.segments().empty() || cursor_ % examples_.size() != 0)) {
    const int64_t row = examples_.RowAt(cursor_++);
    const absl::StatusOr<Example> example = examples_.Get(row);
    if (!example.ok() && !IsPromptTooLong(example.status())) return example.status();
    if (!example.ok() || example->truncated)
      HONE_RETURN_IF_ERROR(NoteLongRow(row, example.status()));
    if (!example.ok()) {
      summary.set_skipped_rows(summary.skipped_rows() + 1);
      continue;
    }
    v1::Segment& segment = *batch.forest.add_segments();
    segment.mutable_token_ids()->Assign(example->token_ids.begin(), example->token_ids.end());
    segment.mutable_ce_weights()->Assign(example->loss_mask.begin(), example->loss_mask.end());
    *segment.mutable_images() = example->images;
    summary.set_tokens(summary.tokens() + segment.token_ids_size());
    summary.set_truncated_rows(summary.truncated_rows() + example->truncated);
  }
  summary.set_epoch(static_cast<double>(cursor_) / examples_.size());
  return batch;
}

absl::Status ExampleFeed::NoteLongRow(int64_t row, const absl::Status& skipped) {
  if (known_long_[row]) return absl::OkStatus();
  known_long_[row] = true;
  ++(skipped.ok() ? truncated_rows_ : skipped_rows_);
  if (skipped_rows_ == examples_.size())
    return BadInput("no row has anything to train: ", skipped.message());
  if (record_ == nullptr) return absl::OkStatus();
  if (skipped.ok() && truncated_rows_ == 1) {
    record_->Warn(
        absl::StrCat(examples_.Where(row),
                     " is cut at model.seq_len; more such rows are counted but not named"));
  } else if (!skipped.ok() && skipped_rows_ <= kSkippedRowsToName) {
    record_->Warn(absl::StrCat("skipping ", skipped.message()));
  }
  return absl::OkStatus();
}

void ExampleFeed::WarnOfLongRows() const {
  if (skipped_rows_ + truncated_rows_ == 0) return;
  record_->Warn(
      absl::StrCat("rows cut at model.seq_len: ", truncated_rows_,
                   "; rows skipped for having nothing to train within it: ", skipped_rows_));
}

absl::StatusOr<int64_t> StepsPerEpoch(const Examples& examples, int64_t batch_size) {
  ExampleFeed feed(examples, std::min(examples.size(), kSurveyedRows), 0, /*record=*/nullptr);
  HONE_ASSIGN_OR_RETURN(const DrawnBatch survey, feed.Take(kSurveyedRows, kSurveyedTokens));
  const int64_t rows =
      std::max<int64_t>(1, examples.size() * survey.forest.segments_size() / feed.cursor());
  return (rows + batch_size - 1) / batch_size;
}

}  // namespace hone
