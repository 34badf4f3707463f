// Writes what happens in a run to its journal, trace, rollouts, log, metrics and public status.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "common/artifacts/run_folder.h"
#include "common/artifacts/trace.h"
#include "common/service/metrics.h"
#include "services/orchestrator/runs/checkpointer.h"
#include "services/orchestrator/runs/journal.h"
#include "services/orchestrator/runs/rewind.h"
#include "services/orchestrator/runs/run_status.h"
#include "services/orchestrator/sampling/run_record.h"

namespace hone {

class Recorder final : public RunRecord {
 public:
  Recorder(const v1::RunSpec& spec, RunStatus& status, Metrics& metrics)
      : spec_(spec), folder_(spec.output_dir()), status_(status), metrics_(metrics) {}

  // Makes the run folder and the journal. A run that is already there is taken back to its
  // checkpoint with `resume`, and refused without.
  absl::StatusOr<Rewound> Begin(const std::filesystem::path& state_dir, const Fingerprints& inputs,
                                bool resume);
  const Scores& scores() const { return scores_; }
  // Call it before a checkpoint is committed, whose steps the trace must not lose.
  absl::Status SyncTrace() const { return trace_->Sync(); }

  // Records the final state, whether or not Begin worked, and returns the run as published.
  v1::Run End(v1::RunState state, std::optional<v1::RunError> error);

  absl::Status GroupsIssued(int64_t step, std::span<const Group> groups, int64_t cursor) override;
  absl::Status BatchCut(int64_t step, std::span<const Group> groups) override;
  absl::Status BatchShipped(int64_t step, std::span<const Group> groups) override;
  absl::Status StepTrained(const v1::StepSummary& summary,
                           const v1::WeightVersion& version) override;
  absl::Status RowsBatched(int64_t step, int64_t cursor) override;
  absl::Status EvaluationSampled(int64_t step, std::span<const Group> groups) override;
  absl::Status Evaluated(const v1::Evaluation& evaluation) override;
  void SetTotalSteps(int64_t steps) override;
  void FirstTokenSampled(double time) override;
  void Warn(const std::string& message) override;

 private:
  absl::Status Recall(int64_t step);
  void ExportMetrics(const v1::StepSummary& summary);

  const v1::RunSpec& spec_;
  const RunFolder folder_;
  RunStatus& status_;
  Metrics& metrics_;
  std::unique_ptr<FolderLock> state_lock_;
  std::unique_ptr<FolderLock> checkpoints_lock_;
  std::unique_ptr<Journal> journal_;
  std::optional<TraceWriter> trace_;
  std::optional<double> first_token_time_;
  int64_t trained_tokens_ = 0;
  Scores scores_;
};

}  // namespace hone
