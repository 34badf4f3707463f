#include "services/orchestrator/sft/sft_loop.h"

#include "common/artifacts/run_folder.h"
#include "common/base/status.h"
#include "common/spec/resolve.h"
#include "common/transport/batch_transport.h"
#include "services/orchestrator/sft/fake_batch.h"

namespace hone {
namespace {

// An evaluation goes to the trainer in pieces, which bounds the memory and the wait for a stop.
constexpr int64_t kEvaluationTokens = 1 << 15;

}  // namespace

absl::Status SftLoop::Start() {
  std::optional<int64_t> steps_of_data;
  int64_t visits = ExampleFeed::kNoLimit;
  if (spec_.data().has_fake()) {
    record_.Warn("data.fake is set, so this run trains on random tokens, and reads no data");
  } else if (spec_.has_max_steps()) {
    feed_.emplace(*inputs_.examples, visits, position_.cursor, &record_);
  } else {
    visits = spec_.epochs() * inputs_.examples->size();
    feed_.emplace(*inputs_.examples, visits, position_.cursor, &record_);
    HONE_ASSIGN_OR_RETURN(const int64_t per_epoch,
                          StepsPerEpoch(*inputs_.examples, spec_.batch_size()));
    steps_of_data = spec_.epochs() * per_epoch;
  }
  for (const Examples* examples : {inputs_.examples.get(), inputs_.eval_examples.get()}) {
    if (examples == nullptr) continue;
    for (const std::string& warning : examples->warnings()) record_.Warn(warning);
  }
  PlanSteps(steps_of_data, visits);
  return Prepare(version() + 1);
}

absl::StatusOr<v1::BatchDelivery> SftLoop::Ship(v1::TokenForest forest, int64_t step,
                                                std::string_view folder) const {
  v1::Batch batch;
  batch.set_run_id(spec_.name());
  batch.set_step(step);
  *batch.mutable_tokens() = std::move(forest);
  return ShipBatch(std::move(batch), spec_.rollout_transport().type(),
                   RunFolder(spec_.output_dir()).batches() / folder);
}

absl::Status SftLoop::Prepare(int64_t number) {
  if (spec_.has_max_steps() && number > spec_.max_steps()) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(DrawnBatch batch, feed_ ? feed_->Take(spec_.batch_size())
                                                : FakeBatch(spec_, inputs_.config.vocab, number));
  if (batch.forest.segments().empty()) {
    SetTotalSteps(number - 1);
    if (training_)
      training_->summary.set_skipped_rows(training_->summary.skipped_rows() +
                                          batch.summary.skipped_rows());
    return absl::OkStatus();
  }
  if (planned_steps_ && number > *planned_steps_) SetTotalSteps(number);
  batch.summary.set_step(number);
  const int64_t cursor = feed_ ? feed_->cursor() : 0;
  HONE_RETURN_IF_ERROR(record_.RowsBatched(number, cursor));
  HONE_ASSIGN_OR_RETURN(v1::BatchDelivery delivery, Ship(std::move(batch.forest), number, ""));
  next_ = {std::move(delivery), std::move(batch.summary), cursor};
  return absl::OkStatus();
}

absl::Status SftLoop::SetTrainer(int64_t trainer, const v1::PublishedWeights& weights) {
  trainer_ = trainer;
  step_time_.Lap();
  return EvaluateOrTrain(origin_.restores ? &weights : nullptr);
}

absl::Status SftLoop::EvaluateOrTrain(const v1::PublishedWeights* weights) {
  if (stopped_) return absl::OkStatus();
  if (!IsEvaluationDue(version(), /*is_last=*/!next_)) return TrainNext();
  if (Samples(spec_)) sampler_.SetVersion(version(), weights);
  const Examples& examples = *inputs_.eval_examples;
  evaluation_.emplace(ExampleFeed(examples, examples.size(), 0,
                                  std::exchange(evaluated_before_, true) ? nullptr : &record_));
  return EvaluateMore();
}

absl::Status SftLoop::EvaluateMore() {
  v1::Evaluation& result = evaluation_->result;
  HONE_ASSIGN_OR_RETURN(DrawnBatch batch,
                        evaluation_->feed.Take(ExampleFeed::kNoLimit, kEvaluationTokens));
  result.set_samples(result.samples() + batch.forest.segments_size());
  result.set_skipped_prompts(result.skipped_prompts() + batch.summary.skipped_rows());
  if (!batch.forest.segments().empty()) {
    v1::WorkerCommand command;
    HONE_ASSIGN_OR_RETURN(*command.mutable_evaluate_batch()->mutable_delivery(),
                          Ship(std::move(batch.forest), 0, "eval"));
    send_(*trainer_, std::move(command));
    return absl::OkStatus();
  }
  if (!Samples(spec_)) return EndEvaluation({});
  HONE_RETURN_IF_ERROR(evaluator_.Begin(version(), std::bind_front(&SftLoop::EndEvaluation, this)));
  sampler_.Dispatch();
  return absl::OkStatus();
}

absl::Status SftLoop::EndEvaluation(const v1::Evaluation& sampled) {
  v1::Evaluation& result = evaluation_->result;
  result.MergeFrom(sampled);
  result.set_step(version());
  result.set_loss(evaluation_->loss_sum / result.trained_tokens());
  result.set_seconds(evaluation_->time.seconds());
  HONE_RETURN_IF_ERROR(record_.Evaluated(result));
  evaluation_.reset();
  step_time_.Lap();
  return TrainNext();
}

absl::Status SftLoop::OnBatchEvaluated(const v1::BatchEvaluated& reply) {
  if (!evaluation_ || stopped_) return absl::OkStatus();
  evaluation_->loss_sum += reply.loss() * reply.tokens();
  evaluation_->result.set_trained_tokens(evaluation_->result.trained_tokens() + reply.tokens());
  return EvaluateMore();
}

absl::Status SftLoop::TrainNext() {
  on_settled_();
  if (!next_) return absl::OkStatus();
  training_ = std::exchange(next_, std::nullopt);
  // Only the next batch shows whether this one is the last, which a sampled evaluation must know.
  const int64_t number = sent_step() + 1;
  if (Samples(spec_)) HONE_RETURN_IF_ERROR(Prepare(number + 1));
  training_->path = training_->delivery.path();
  SendBatch(std::move(training_->delivery), IsEvaluationDue(number, /*is_last=*/!next_));
  return Samples(spec_) ? absl::OkStatus() : Prepare(number + 1);
}

absl::Status SftLoop::OnBatchTrained(const v1::BatchTrained& reply) {
  Step step = std::exchange(training_, std::nullopt).value_or(Step());
  HONE_RETURN_IF_ERROR(Advance(reply, step.summary));
  position_.cursor = step.cursor;
  // A replay makes it again from the data.
  if (std::error_code ignored; !step.path.empty()) std::filesystem::remove(step.path, ignored);
  step.summary.set_seconds(step_time_.Lap());
  HONE_RETURN_IF_ERROR(record_.StepTrained(step.summary, reply));
  return EvaluateOrTrain(&reply.weights());
}

void SftLoop::Stop() {
  stopped_ = true;
  if (feed_) feed_->WarnOfLongRows();
}

}  // namespace hone
