#include "services/orchestrator/rl/rl_loop.h"

#include <algorithm>

#include "common/base/random.h"
#include "common/base/status.h"
#include "common/transport/batch_transport.h"
#include "services/orchestrator/rl/batch.h"

namespace hone {
namespace {

// Bounds the memory that a huge `max_staleness` could ask for.
constexpr int64_t kMaxLead = 64;
constexpr int64_t kEmptyBatchesToWarn = 10;

int64_t DataVisits(const v1::RunSpec& spec, const Dataset& dataset) {
  if (spec.has_max_steps() || !spec.has_epochs()) return TaskFeed::kEndless;
  return spec.epochs() * dataset.size();
}

std::optional<int64_t> MaxInflight(const v1::RolloutSpec& rollout) {
  if (!rollout.has_max_inflight_groups()) return std::nullopt;
  return rollout.max_inflight_groups();
}

void AddTrainMetrics(const v1::TrainMetrics& metrics, v1::StepSummary& summary) {
  summary.set_loss(metrics.loss());
  summary.set_lr(metrics.lr());
  summary.set_grad_norm(metrics.grad_norm());
  summary.set_entropy(metrics.entropy());
  summary.set_mismatch_kl(metrics.mismatch_kl());
  summary.set_masked_fraction(metrics.masked_fraction());
  summary.set_trained_tokens(metrics.trained_tokens());
  summary.set_train_seconds(metrics.seconds());
  if (metrics.has_peak_device_bytes()) summary.set_peak_device_bytes(metrics.peak_device_bytes());
}

}  // namespace

RlLoop::RlLoop(const v1::RunSpec& spec, const RunInputs& inputs, SendCommand send,
               RunRecord& record)
    : spec_(spec),
      inputs_(inputs),
      send_(std::move(send)),
      record_(record),
      folder_(spec.output_dir()),
      sampling_{.group_size = spec.rollout().group_size(),
                .max_tokens = spec.rollout().max_tokens(),
                .seq_len = spec.model().seq_len(),
                .temperature = spec.rollout().temperature(),
                .stop_token_ids = inputs.stop_token_ids},
      lead_(std::min<int64_t>(spec.rollout().max_staleness(), kMaxLead)),
      feed_(inputs.train.dataset, DataVisits(spec, *inputs.train.dataset), record),
      schedule_(lead_, MaxInflight(spec.rollout())),
      relay_(send_, folder_.broadcasts()),
      evaluator_(spec, inputs, record) {}

absl::Status RlLoop::Start() {
  const auto warn_of_answer = [this](const TaskSource& source, std::string_view key) {
    if (!source.dataset->shows_answer()) return;
    record_.Warn(absl::StrCat(key, ".prompt_template puts each row's answer in its prompt"));
  };
  warn_of_answer(inputs_.train, "data");
  if (inputs_.eval) warn_of_answer(*inputs_.eval, "eval.data");
  if (spec_.has_max_steps()) {
    last_step_ = spec_.max_steps();
    record_.SetTotalSteps(last_step_);
  } else if (spec_.has_epochs()) {
    // Too many if prompts turn out to be too long. IssueSteps finds the true end.
    const int64_t per_step = spec_.rollout().prompts_per_step();
    record_.SetTotalSteps((DataVisits(spec_, *inputs_.train.dataset) + per_step - 1) / per_step);
  }
  if (evaluator_.IsDue(0, /*is_last=*/false)) HONE_RETURN_IF_ERROR(evaluator_.Begin(0, schedule_));
  return IssueSteps();
}

// Stays one step ahead of what may start, so that no server waits for the tokenizer, and so that
// the last step is known for the last before it ends.
absl::Status RlLoop::IssueSteps() {
  while (issued_ < std::min(last_step_, version_ + lead_ + 2)) {
    HONE_ASSIGN_OR_RETURN(TaskFeed::Draw draw, feed_.Take(spec_.rollout().prompts_per_step()));
    if (draw.tasks.empty()) {
      last_step_ = issued_;
      record_.SetTotalSteps(last_step_);
      v1::StepSummary& summary = steps_.at(last_step_).summary;
      summary.set_skipped_prompts(summary.skipped_prompts() + draw.skipped);
      break;
    }
    Step& step = steps_[++issued_];
    step.summary.set_skipped_prompts(draw.skipped);
    step.unfinished = std::ssize(draw.tasks);
    for (Task& task : draw.tasks) {
      const int64_t id = next_group_id_++;
      step.groups.push_back({.id = id, .seed = MixSeed(spec_.seed(), id), .task = std::move(task)});
      schedule_.AddGroup(id, issued_);
    }
    HONE_RETURN_IF_ERROR(record_.GroupsIssued(issued_, step.groups, feed_.cursor()));
  }
  return absl::OkStatus();
}

// The trainer holds one batch at a time, so that a cancel waits for one step at most. It holds none
// during an evaluation, which keeps the servers on one version.
void RlLoop::Dispatch() {
  if (stopped_) return;
  if (trainer_ && sent_to_trainer_ == version_ && cut_ > version_ && !evaluator_.active()) {
    v1::WorkerCommand command;
    *command.mutable_train_batch()->mutable_delivery() = *steps_.at(++sent_to_trainer_).delivery;
    send_(*trainer_, std::move(command));
  }
  StartGroups();
}

void RlLoop::StartGroups() {
  for (const Schedule::Assignment& assignment : schedule_.Assign()) {
    v1::WorkerCommand command;
    if (assignment.step == Schedule::kEvalStep) {
      *command.mutable_start_group() = evaluator_.Start(assignment.group);
    } else {
      Step& step = steps_.at(assignment.step);
      if (!step.sampling_time) step.sampling_time.emplace();
      if (!step_time_) step_time_.emplace();
      *command.mutable_start_group() = MakeStartGroup(step.Find(assignment.group), sampling_);
    }
    send_(assignment.server, std::move(command));
  }
}

void RlLoop::SetTrainer(int64_t trainer) {
  trainer_ = trainer;
  Dispatch();
}

void RlLoop::AddServer(int64_t server) {
  relay_.AddServer(server);
  schedule_.AddServer(server);
  Dispatch();
}

void RlLoop::RemoveServer(int64_t server) {
  schedule_.RemoveServer(server);
  Dispatch();
  relay_.RemoveServer(server);
}

absl::Status RlLoop::OnGroupFinished(int64_t server, v1::GroupFinished reply) {
  const std::optional<int64_t> number = schedule_.Finish(server, reply.group_id());
  if (!number || stopped_) return absl::OkStatus();
  if (reply.has_first_token_time()) record_.FirstTokenSampled(reply.first_token_time());
  if (*number == Schedule::kEvalStep) {
    HONE_RETURN_IF_ERROR(evaluator_.Finish(std::move(reply)));
    step_time_.emplace();
  } else {
    Step& step = steps_.at(*number);
    step.summary.set_generate_seconds(step.sampling_time->seconds());
    Group& group = step.Find(reply.group_id());
    HONE_RETURN_IF_ERROR(CheckReply(reply, group, sampling_));
    HONE_RETURN_IF_ERROR(
        ScoreReply(std::move(reply), *inputs_.tokenizer, inputs_.train.rewards, group));
    --step.unfinished;
    HONE_RETURN_IF_ERROR(CutFinishedSteps());
  }
  Dispatch();
  return absl::OkStatus();
}

absl::Status RlLoop::CutFinishedSteps() {
  while (cut_ < issued_ && steps_.at(cut_ + 1).unfinished == 0) {
    const int64_t number = cut_ + 1;
    Step& step = steps_.at(number);
    v1::Batch batch = CutBatch(number, step.groups, spec_, step.summary);
    HONE_RETURN_IF_ERROR(record_.BatchCut(number, step.groups));
    HONE_ASSIGN_OR_RETURN(
        step.delivery,
        ShipBatch(std::move(batch), spec_.rollout_transport().type(), folder_.batches()));
    cut_ = number;
    Dispatch();  // the trainer works while the rollouts are saved
    HONE_RETURN_IF_ERROR(record_.BatchShipped(number, step.groups));
    WarnAboutDrops(step);
  }
  return absl::OkStatus();
}

void RlLoop::WarnAboutDrops(const Step& step) {
  if (const auto stale = std::ranges::count(step.groups, kDropStale, &Group::drop_reason)) {
    record_.Warn(absl::StrCat("step ", step.summary.step(), ": dropped ", stale,
                              " groups that a rollout server sampled with outdated weights"));
  }
  const bool empty = step.summary.skipped_groups() == std::ssize(step.groups);
  empty_batches_in_a_row_ = empty ? empty_batches_in_a_row_ + 1 : 0;
  if (empty_batches_in_a_row_ % (10 * kEmptyBatchesToWarn) != kEmptyBatchesToWarn) return;
  record_.Warn(absl::StrCat(
      "the last ", empty_batches_in_a_row_, " steps trained on nothing: ",
      step.groups.front().drop_reason == kDropTruncated
          ? "every completion was cut at rollout.max_tokens, and rollout.mask_truncated is on"
          : "within each group all completions got the same reward",
      "; see ", folder_.rollouts().string()));
}

void RlLoop::OnWeightsUpdated(int64_t server, const v1::WeightsUpdated& reply) {
  relay_.Acknowledge(server, reply.version().step());
}

absl::Status RlLoop::OnBatchTrained(const v1::BatchTrained& reply) {
  const int64_t trained = reply.weights().version().step();
  if (trained != version_ + 1 || trained != sent_to_trainer_) {
    return absl::InternalError(
        absl::StrCat("the trainer published version ", trained, " after version ", version_));
  }
  version_ = trained;
  Step step = std::move(steps_.extract(trained).mapped());
  AddTrainMetrics(reply.metrics(), step.summary);
  step.summary.set_seconds(step_time_->Lap());

  if (!stopped_) {
    const bool evaluate = evaluator_.IsDue(version_, version_ == last_step_);
    if (evaluate || version_ < last_step_) relay_.Publish(reply.weights());
    schedule_.SetVersion(version_);
    if (evaluate) HONE_RETURN_IF_ERROR(evaluator_.Begin(version_, schedule_));
    Dispatch();
  }
  HONE_RETURN_IF_ERROR(record_.StepTrained(step.summary, reply.weights().version()));
  std::error_code ignored;
  if (step.delivery->has_path()) std::filesystem::remove(step.delivery->path(), ignored);
  return stopped_ ? absl::OkStatus() : IssueSteps();
}

void RlLoop::Stop() {
  stopped_ = true;
  feed_.WarnOfLongRows();
  for (const Schedule::Assignment& assignment : schedule_.Running()) {
    v1::WorkerCommand command;
    command.mutable_release_group()->set_group_id(assignment.group);
    send_(assignment.server, std::move(command));
  }
}

}  // namespace hone
