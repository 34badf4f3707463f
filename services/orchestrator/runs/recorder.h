// Writes what happens in a run to its journal, trace, rollouts, log, metrics and public status.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "common/artifacts/run_folder.h"
#include "common/artifacts/trace.h"
#include "common/proof/write_proof.h"
#include "common/service/metrics.h"
#include "services/orchestrator/data/run_inputs.h"
#include "services/orchestrator/runs/checkpointer.h"
#include "services/orchestrator/runs/pinger.h"
#include "services/orchestrator/runs/run_status.h"
#include "services/orchestrator/runs/start_point.h"
#include "services/orchestrator/runs/wandb_follower.h"
#include "services/orchestrator/runs/warning_file.h"

namespace hone {

// Shows in `run` how far its trace has got.
void RecallProgress(const Trace& trace, v1::Run& run);

// It lasts through all attempts. Only Warn may be called from another thread.
class RunRecorder final : public RunRecord {
 public:
  RunRecorder(const v1::RunSpec& spec, RunStatus& status, RunJournal& journal, Metrics& metrics);

  // Begins an attempt: makes the run folder, or takes it and the journal back to where that starts.
  absl::StatusOr<StartPoint> Begin(const Fingerprints& inputs, StartMode mode);
  bool has_begun() const { return has_begun_; }
  const Scores& scores() const { return scores_; }
  RunMetrics& metrics() { return metrics_; }
  // Call it before a checkpoint is committed, whose steps the trace and the journal must not lose.
  absl::Status Sync() const;
  void ForgetBatchesThrough(int64_t step);

  // For the proof, which Store writes if the run has a result.
  void TrainerLoaded(const v1::WorkerRuntime& runtime) { runtime_ = runtime; }
  void ResultSaved(const RunInputs& inputs, uint64_t trained_hash);

  // The run with its final state, which is neither stored nor published yet.
  v1::Run Ended(v1::RunState state, std::optional<v1::RunError> error);
  absl::Status Store(v1::Run& ended);  // which gets any last warnings
  void Publish(const v1::Run& ended);

  absl::Status GroupsIssued(int64_t step, std::span<const Group> groups, int64_t cursor) override;
  absl::Status BatchCut(int64_t step, std::span<const Group> groups) override;
  absl::Status BatchShipped(int64_t step, std::span<const Group> groups) override;
  absl::Status StepTrained(const v1::StepSummary& summary, const v1::BatchTrained& reply) override;
  absl::Status BatchKept(const KeptBatch& batch) override { return journal_.BatchKept(batch); }
  absl::Status RowsBatched(int64_t step, int64_t cursor) override;
  absl::Status EvaluationSampled(int64_t step, std::span<const Group> groups) override;
  absl::Status Evaluated(const v1::Evaluation& evaluation) override;
  void SetTotalSteps(int64_t steps) override;
  void FirstTokenSampled(double time) override;
  void Warn(const std::string& message) override;
  // For a trainer that could not take the step again by itself.
  void OutOfMemory(int64_t step, int64_t micro_batch_tokens);

 private:
  absl::Status Recall(const StartPoint& start);
  void WriteLastFiles();

  const v1::RunSpec& spec_;
  const RunFolder folder_;
  RunStatus& status_;
  RunJournal& journal_;
  RunMetrics metrics_;
  std::unique_ptr<FolderLock> checkpoints_lock_;
  std::optional<TraceWriter> trace_;
  bool has_begun_ = false;
  bool missed_images_ = false;
  int64_t recorded_step_ = 0;
  std::optional<double> first_token_time_;
  int64_t trained_tokens_ = 0;
  Scores scores_;
  bool has_steps_ = false;  // in the trace
  v1::WorkerRuntime runtime_;
  std::optional<ProofFacts> proof_;
  WarningFile warnings_;
  std::optional<Pinger> pinger_;
  std::optional<WandbFollower> wandb_;
};

}  // namespace hone
