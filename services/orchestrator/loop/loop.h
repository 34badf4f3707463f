// A loop makes a run's batches and hands them to the trainer. It reacts to one event at a time on
// one thread, never waits, and knows workers only by their lease.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "common/artifacts/checkpoint.h"
#include "hone/v1/runs.pb.h"
#include "hone/v1/workers.pb.h"
#include "services/orchestrator/data/run_inputs.h"
#include "services/orchestrator/sampling/evaluator.h"

namespace hone {

struct LoopOrigin {
  RunPosition position;
  bool restores = false;   // those weights are not the base model's, and SetTrainer will bring them
  bool rebatched = false;  // the steps so far took another number of rows
  // The steps up to this one have been trained before, and are replayed.
  int64_t recorded_step = position.step;
  bool evaluated = false;       // that step has had its evaluation
  std::vector<KeptBatch> kept;  // RL: of the steps that follow `position`, at least to that one
  Splits splits;
};

// The spec is resolved. All that is referred to must outlive the loop.
struct LoopContext {
  const v1::RunSpec& spec;
  const RunInputs& inputs;
  RunRecord& record;
  Sampler& sampler;
  SendCommand send;
  // Called once a step is trained and evaluated, before the trainer is sent another batch.
  std::function<void()> on_settled;
  LoopOrigin origin;
};

class Loop {
 public:
  explicit Loop(LoopContext context);
  virtual ~Loop() = default;

  // Call it before any event.
  virtual absl::Status Start() = 0;

  // A worker is added once it is ready for the run.
  virtual absl::Status SetTrainer(int64_t trainer, const v1::PublishedWeights& weights) = 0;
  virtual absl::Status OnBatchTrained(const v1::BatchTrained& reply) = 0;
  // A loop ignores the answers to commands that it never sends.
  virtual absl::Status OnBatchEvaluated(const v1::BatchEvaluated& /*reply*/) {
    return absl::OkStatus();
  }
  virtual absl::Status OnBatchScored(const v1::BatchScored& /*reply*/) { return absl::OkStatus(); }

  // Sends no more work. A batch that the trainer already has still counts when it ends.
  virtual void Stop() = 0;
  // The last step and the last evaluation are over.
  virtual bool done() const = 0;

  // After the last step that was trained.
  const RunPosition& position() const { return position_; }
  int64_t version() const { return position_.step; }
  // The last step that the trainer was given.
  int64_t sent_step() const { return sent_step_; }
  // Batches that are ready for the trainer, and that it has not been given.
  virtual int64_t ready_batches() const { return 0; }

 protected:
  bool IsEvaluationDue(int64_t step, bool is_last) const;
  // The steps that the run should take, if it has a length. They set the schedule's.
  // `visits` and `steps_of_data` are those of all epochs.
  void PlanSteps(std::optional<int64_t> steps_of_data, int64_t visits);
  void SetTotalSteps(int64_t steps);
  // `served`: the weights that it gives will be sampled.
  void SendBatch(v1::BatchDelivery delivery, bool served);
  // Moves on to the version in `reply`, and adds its metrics to `summary`.
  absl::Status Advance(const v1::BatchTrained& reply, v1::StepSummary& summary);

  const v1::RunSpec& spec_;
  const RunInputs& inputs_;
  RunRecord& record_;
  Sampler& sampler_;
  Evaluator evaluator_;
  const SendCommand send_;
  const std::function<void()> on_settled_;
  const LoopOrigin origin_;
  RunPosition position_;
  std::optional<int64_t> planned_steps_;
  std::optional<int64_t> trainer_;
  bool stopped_ = false;

 private:
  int64_t sent_step_;
};

}  // namespace hone
