// The loop of a run that trains on no samples: SFT, or any algorithm on `data.fake`.
#pragma once

#include <optional>

#include "common/base/stopwatch.h"
#include "services/orchestrator/loop/loop.h"
#include "services/orchestrator/sft/example_feed.h"

namespace hone {

class SftLoop final : public Loop {
 public:
  using Loop::Loop;

  absl::Status Start() override;
  absl::Status SetTrainer(int64_t trainer, const v1::PublishedWeights& weights) override;
  absl::Status OnBatchTrained(const v1::BatchTrained& reply) override;
  absl::Status OnBatchEvaluated(const v1::BatchEvaluated& reply) override;
  void Stop() override;
  bool done() const override { return trainer_ && !training_ && !next_ && !evaluation_; }
  int64_t ready_batches() const override { return next_ ? 1 : 0; }

 private:
  struct Step {
    v1::BatchDelivery delivery;
    v1::StepSummary summary;
    int64_t cursor = 0;  // after its rows
    std::string path;    // of its file, once it is sent
  };
  struct Evaluation {
    ExampleFeed feed;
    v1::Evaluation result;
    double loss_sum = 0;
    Stopwatch time;
  };

  absl::StatusOr<v1::BatchDelivery> Ship(v1::TokenForest forest, int64_t step,
                                         std::string_view folder) const;
  absl::Status Prepare(int64_t number);
  absl::Status EvaluateOrTrain(const v1::PublishedWeights* weights);
  absl::Status EvaluateMore();
  absl::Status EndEvaluation(const v1::Evaluation& sampled);
  absl::Status TrainNext();

  std::optional<ExampleFeed> feed_;  // absent with fake data
  // One batch is made ahead, so that the trainer never waits, and the last is known for the last.
  std::optional<Step> next_;
  std::optional<Step> training_;
  std::optional<Evaluation> evaluation_;
  bool evaluated_before_ = false;
  Stopwatch step_time_;
};

}  // namespace hone
