// The loop of `hone eval`: one evaluation of the weights that the servers load, and no trainer.
#pragma once

#include "services/orchestrator/loop/loop.h"

namespace hone {

class EvalLoop final : public Loop {
 public:
  using Loop::Loop;

  absl::Status Start() override {
    sampler_.SetVersion(0, nullptr);
    return evaluator_.Begin(
        0, [this](const v1::Evaluation& result) { return record_.Evaluated(result); });
  }
  absl::Status SetTrainer(int64_t /*trainer*/, const v1::PublishedWeights& /*weights*/) override {
    return absl::FailedPreconditionError("an evaluation has no use for a trainer");
  }
  absl::Status OnBatchTrained(const v1::BatchTrained& /*reply*/) override {
    return absl::InternalError("the trainer answered a batch that it was not sent");
  }
  void Stop() override {}
  bool done() const override { return !evaluator_.active(); }
};

}  // namespace hone
