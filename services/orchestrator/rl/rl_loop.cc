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

}  // namespace

RlLoop::RlLoop(LoopContext context, RunRecord& record)
    : Loop(std::move(context)),
      record_(record),
      folder_(spec_.output_dir()),
      sampling_{.group_size = spec_.rollout().group_size(),
                .max_tokens = spec_.rollout().max_tokens(),
                .seq_len = spec_.model().seq_len(),
                .temperature = spec_.rollout().temperature(),
                .stop_token_ids = inputs_.stop_token_ids},
      lead_(std::min<int64_t>(spec_.rollout().max_staleness(), kMaxLead)),
      feed_(inputs_.train.dataset, DataVisits(spec_, *inputs_.train.dataset), record,
            position_.cursor),
      schedule_(lead_, MaxInflight(spec_.rollout())),
      relay_(send_, folder_.broadcasts()),
      evaluator_(spec_, inputs_, record) {}

absl::Status RlLoop::Start() {
  const auto warn_of_answer = [this](const TaskSource& source, std::string_view key) {
    if (!source.dataset->shows_answer()) return;
    record_.Warn(absl::StrCat(key, ".prompt_template puts each row's answer in its prompt"));
  };
  warn_of_answer(inputs_.train, "data");
  if (inputs_.eval) warn_of_answer(*inputs_.eval, "eval.data");
  // Too many if prompts turn out to be too long. IssueSteps finds the true end.
  const int64_t per_step = spec_.rollout().prompts_per_step();
  const int64_t visits = DataVisits(spec_, *inputs_.train.dataset);
  PlanSteps(visits == TaskFeed::kEndless ? std::nullopt
                                         : std::optional((visits + per_step - 1) / per_step),
            visits, record_);
  if (spec_.has_max_steps()) last_step_ = spec_.max_steps();
  schedule_.SetVersion(version());
  HONE_RETURN_IF_ERROR(IssueSteps());
  return IsEvaluationDue(version() >= last_step_) ? evaluator_.Begin(version(), schedule_)
                                                  : absl::OkStatus();
}

// Stays one step ahead of what may start, so that no server waits for the tokenizer, and so that
// the last step is known for the last before it ends.
absl::Status RlLoop::IssueSteps() {
  while (issued_ < std::min(last_step_, version() + lead_ + 2)) {
    HONE_ASSIGN_OR_RETURN(TaskFeed::Draw draw, feed_.Take(spec_.rollout().prompts_per_step()));
    if (draw.tasks.empty()) {
      last_step_ = issued_;
      record_.SetTotalSteps(last_step_);
      if (!steps_.contains(last_step_)) break;
      v1::StepSummary& summary = steps_.at(last_step_).summary;
      summary.set_skipped_prompts(summary.skipped_prompts() + draw.skipped);
      break;
    }
    Step& step = steps_[++issued_];
    step.summary.set_skipped_prompts(draw.skipped);
    step.unfinished = std::ssize(draw.tasks);
    step.cursor = feed_.cursor();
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
  if (stopped_ || (origin_.restores && !trainer_)) return;
  if (trainer_ && sent_step() == version() && cut_ > version() && !evaluator_.active()) {
    SendBatch(*std::move(steps_.at(version() + 1).delivery));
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

absl::Status RlLoop::SetTrainer(int64_t trainer, const v1::PublishedWeights& weights) {
  trainer_ = trainer;
  if (origin_.restores) relay_.Publish(weights);
  Dispatch();
  return absl::OkStatus();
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
    if (!evaluator_.active()) on_settled_();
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
  if (sent_step() == version())
    return absl::InternalError("the trainer answered a batch that it was not sent");
  Step step = std::move(steps_.extract(sent_step()).mapped());
  HONE_RETURN_IF_ERROR(Advance(reply, step.summary));
  position_.cursor = step.cursor;
  position_.next_group_id = step.groups.back().id + 1;
  step.summary.set_seconds(step_time_->Lap());

  if (!stopped_) {
    const bool evaluate = IsEvaluationDue(version() == last_step_);
    if (evaluate || version() < last_step_) relay_.Publish(reply.weights());
    schedule_.SetVersion(version());
    if (evaluate) HONE_RETURN_IF_ERROR(evaluator_.Begin(version(), schedule_));
    if (!evaluate) on_settled_();
    Dispatch();
  }
  HONE_RETURN_IF_ERROR(record_.StepTrained(step.summary, reply.weights().version()));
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
