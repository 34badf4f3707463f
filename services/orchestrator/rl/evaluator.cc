#include "services/orchestrator/rl/evaluator.h"

#include "common/base/random.h"
#include "common/base/status.h"
#include "services/orchestrator/rl/task_feed.h"

namespace hone {

Evaluator::Evaluator(const v1::RunSpec& spec, const RunInputs& inputs, RunRecord& record)
    : spec_(spec),
      inputs_(inputs),
      record_(record),
      sampling_{.group_size = spec.eval().group_size(),
                .max_tokens = spec.eval().max_tokens(),
                .seq_len = spec.model().seq_len(),
                .temperature = spec.eval().temperature(),
                .stop_token_ids = inputs.stop_token_ids} {}

absl::Status Evaluator::ReadPrompts() {
  const int64_t rows = inputs_.eval->dataset->size();
  HONE_ASSIGN_OR_RETURN(TaskFeed::Draw draw,
                        TaskFeed(inputs_.eval->dataset, rows, record_).Take(rows));
  skipped_prompts_ = draw.skipped;
  for (Task& task : draw.tasks) {
    // Every evaluation uses the same seeds, so that only the weights differ between two.
    const uint64_t seed = MixSeed(MixSeed(spec_.seed(), /*counter=*/0), task.row);
    groups_.push_back({.seed = seed, .task = std::move(task)});
  }
  return absl::OkStatus();
}

absl::Status Evaluator::Begin(int64_t version, Schedule& schedule) {
  if (groups_.empty()) HONE_RETURN_IF_ERROR(ReadPrompts());
  version_ = version;
  unfinished_ = std::ssize(groups_);
  sampling_time_.reset();
  for (Group& group : groups_) {
    group.id = next_id_++;
    group.samples.clear();
    schedule.AddGroup(group.id, Schedule::kEvalStep);
  }
  return absl::OkStatus();
}

v1::StartGroup Evaluator::Start(int64_t group_id) {
  if (!sampling_time_) sampling_time_.emplace();
  return MakeStartGroup(Find(group_id), sampling_);
}

absl::Status Evaluator::Finish(v1::GroupFinished reply) {
  Group& group = Find(reply.group_id());
  HONE_RETURN_IF_ERROR(CheckReply(reply, group, sampling_));
  HONE_RETURN_IF_ERROR(
      ScoreReply(std::move(reply), *inputs_.tokenizer, inputs_.eval->rewards, group));
  for (const Sample& sample : group.samples) {
    if (sample.oldest_version() != version_) {
      return absl::InternalError(absl::StrCat("the evaluation of version ", version_,
                                              " was sampled with version ",
                                              sample.oldest_version()));
    }
  }
  if (--unfinished_ > 0) return absl::OkStatus();

  v1::Evaluation evaluation;
  evaluation.set_step(version_);
  evaluation.set_samples(SetMeanRewards(groups_, evaluation));
  evaluation.set_skipped_prompts(skipped_prompts_);
  evaluation.set_seconds(sampling_time_->seconds());
  HONE_RETURN_IF_ERROR(record_.EvaluationSampled(version_, groups_));
  return record_.Evaluated(evaluation);
}

}  // namespace hone
