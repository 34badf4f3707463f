#include "services/orchestrator/runs/recorder.h"

#include "absl/strings/str_format.h"
#include "common/artifacts/checkpoint_owner.h"
#include "common/base/files.h"
#include "common/base/status.h"
#include "common/service/log.h"
#include "common/spec/print.h"
#include "common/spec/resolve.h"
#include "google/protobuf/util/time_util.h"
#include "services/orchestrator/runs/rollout_file.h"

namespace hone {
namespace {

using google::protobuf::util::TimeUtil;

constexpr int kWarningsListed = 32;

}  // namespace

absl::StatusOr<Rewound> Recorder::Begin(const std::filesystem::path& state_dir,
                                        const Fingerprints& inputs, bool resume) {
  HONE_RETURN_IF_ERROR(folder_.CheckIsOurs());
  const bool has_checkpoints = !ListCheckpoints(CheckpointsOf(spec_)).empty();
  if (std::error_code error;
      !resume && (has_checkpoints || std::filesystem::exists(folder_.trace(), error))) {
    return BadInput((has_checkpoints ? CheckpointsOf(spec_) : folder_.root()).string(),
                    " already holds a run; pass --resume, or choose another output_dir");
  }
  // The spec of a run that is there is replaced only once this one is sure to begin.
  const std::string yaml = SpecToYaml(spec_);
  HONE_RETURN_IF_ERROR(folder_.Create(ReadFile(folder_.spec()).value_or(yaml)));
  HONE_ASSIGN_OR_RETURN(state_lock_, FolderLock::Take(state_dir));
  if (!spec_.ckpt().output_dir().empty()) {
    HONE_ASSIGN_OR_RETURN(checkpoints_lock_, FolderLock::Take(CheckpointsOf(spec_)));
    HONE_RETURN_IF_ERROR(ClaimCheckpoints(spec_));
  }
  HONE_ASSIGN_OR_RETURN(const Rewound rewound, Rewind(spec_, inputs));
  HONE_RETURN_IF_ERROR(folder_.Create(yaml));
  const auto resumed = resume ? std::optional(rewound.position) : std::nullopt;
  HONE_ASSIGN_OR_RETURN(journal_,
                        Journal::Begin(state_dir / "journal.sqlite", spec_.name(), yaml, resumed));
  const int64_t step = rewound.position.step;
  HONE_ASSIGN_OR_RETURN(trace_, TraceWriter::Start(folder_.trace(), spec_, inputs,
                                                   resume ? std::optional(step) : std::nullopt));
  if (!rewound.checkpoint.empty()) HONE_RETURN_IF_ERROR(Recall(step));
  for (const std::string& warning : rewound.warnings) Warn(warning);
  if (Samples(spec_)) HONE_RETURN_IF_ERROR(MakeFolders(folder_.rollouts()));
  return rewound;
}

absl::Status Recorder::Recall(int64_t step) {
  LogInfo("going on from the checkpoint of step ", step);
  HONE_ASSIGN_OR_RETURN(const Trace trace, ReadTrace(folder_.trace()));
  for (const v1::StepSummary& summary : trace.steps) trained_tokens_ += summary.trained_tokens();
  status_.Update([&](v1::Run& run) {
    if (!trace.steps.empty()) *run.mutable_last_step() = trace.steps.back();
    run.mutable_last_step()->set_step(step);
    run.set_resumed_step(step);
    run.set_checkpoint_step(step);
    if (trace.evaluations.empty()) return;
    *run.mutable_first_evaluation() = trace.evaluations.front();
    *run.mutable_last_evaluation() = trace.evaluations.back();
  });
  for (const v1::Evaluation& evaluation : trace.evaluations)
    scores_[evaluation.step()] = EvaluationScore(evaluation, spec_.eval().metric());
  return absl::OkStatus();
}

v1::Run Recorder::End(v1::RunState state, std::optional<v1::RunError> error) {
  if (trained_tokens_ == 0 && status_.Get().last_step().step() > status_.Get().resumed_step()) {
    Warn(absl::StrCat("no step trained on any token, so the model has learned nothing: a group ",
                      "needs completions with different rewards; see ",
                      folder_.rollouts().string()));
  }
  v1::Run run = status_.Get();
  run.set_state(state);
  *run.mutable_end_time() = TimeUtil::GetCurrentTime();
  if (error) *run.mutable_error() = *std::move(error);

  absl::Status recorded;
  if (journal_ != nullptr) recorded.Update(journal_->End(StateWord(state)));
  if (trace_) {
    recorded.Update(trace_->Finish(run));
    folder_.RemoveWorkInProgress();
  }
  journal_.reset();
  if (!recorded.ok() && !run.has_error()) {
    run.set_state(v1::RUN_STATE_FAILED);
    run.mutable_error()->set_message(recorded.message());
  }
  if (run.has_error()) LogError(run.error().message());
  LogInfo("the run ", StateWord(run.state()), " after ", run.last_step().step(), " steps");
  status_.Update([&](v1::Run& published) { published = run; });
  return run;
}

absl::Status Recorder::GroupsIssued(int64_t step, std::span<const Group> groups, int64_t cursor) {
  LogDebug("step ", step, ": issued ", groups.size(), " groups");
  return journal_->GroupsIssued(step, groups, cursor);
}

absl::Status Recorder::BatchCut(int64_t step, std::span<const Group> groups) {
  return journal_->BatchCut(step, groups);
}

absl::Status Recorder::RowsBatched(int64_t step, int64_t cursor) {
  HONE_RETURN_IF_ERROR(journal_->GroupsIssued(step, {}, cursor));
  return journal_->BatchCut(step, {});
}

absl::Status Recorder::BatchShipped(int64_t step, std::span<const Group> groups) {
  LogDebug("step ", step, ": shipped the batch");
  return WriteFileAtomically(folder_.rollouts() / absl::StrCat("step_", step, ".jsonl"),
                             RolloutLines(groups, /*with_advantages=*/true));
}

absl::Status Recorder::StepTrained(const v1::StepSummary& summary,
                                   const v1::WeightVersion& version) {
  HONE_RETURN_IF_ERROR(journal_->BatchTrained(version));
  HONE_RETURN_IF_ERROR(trace_->Step(summary));
  trained_tokens_ += summary.trained_tokens();
  ExportMetrics(summary);
  status_.Update([&](v1::Run& run) { *run.mutable_last_step() = summary; });
  if (summary.step() % spec_.log().interval() == 0) {
    const std::string measures =
        summary.has_reward()
            ? absl::StrFormat("reward %.4f, loss %.4g, mismatch_kl %.2g", summary.reward(),
                              summary.loss(), summary.mismatch_kl())
            : absl::StrFormat("loss %.4f", summary.loss());
    LogInfo(absl::StrFormat("step %d: %s, %d tokens, %.3f s", summary.step(), measures,
                            summary.tokens(), summary.seconds()));
  }
  return absl::OkStatus();
}

void Recorder::ExportMetrics(const v1::StepSummary& summary) {
  metrics_.Counter("hone_run_steps_total", "Optimizer steps finished.").Increment();
  metrics_.Gauge("hone_run_step_seconds", "The last step's wall time.").Set(summary.seconds());
  metrics_.Gauge("hone_run_loss", "The last step's loss.").Set(summary.loss());
  if (!TrainsOnSamples(spec_)) return;
  metrics_.Counter("hone_run_sampled_tokens_total", "Tokens sampled for finished steps.")
      .Increment(summary.tokens());
  metrics_.Counter("hone_run_skipped_groups_total", "Groups left out of their batch.")
      .Increment(summary.skipped_groups());
  metrics_.Counter("hone_run_skipped_prompts_total", "Prompts passed over for being too long.")
      .Increment(summary.skipped_prompts());
  metrics_.Counter("hone_run_unscored_samples_total", "Samples that got no reward.")
      .Increment(summary.unscored_samples());
  metrics_.Gauge("hone_run_reward", "The last step's mean reward.").Set(summary.reward());
  metrics_.Gauge("hone_run_mismatch_kl", "The last step's gap between sampler and trainer.")
      .Set(summary.mismatch_kl());
  metrics_.Gauge("hone_run_staleness_steps", "The age of the oldest weights in the last batch.")
      .Set(summary.staleness());
}

absl::Status Recorder::EvaluationSampled(int64_t step, std::span<const Group> groups) {
  return WriteFileAtomically(folder_.rollouts() / absl::StrCat("eval_", step, ".jsonl"),
                             RolloutLines(groups, /*with_advantages=*/false));
}

absl::Status Recorder::Evaluated(const v1::Evaluation& evaluation) {
  HONE_RETURN_IF_ERROR(trace_->Eval(evaluation));
  scores_[evaluation.step()] = EvaluationScore(evaluation, spec_.eval().metric());
  std::string measures;
  const auto note = [&](const std::string& measure, double value) {
    metrics_.Gauge("hone_run_eval_" + measure, "The last evaluation's mean " + measure + ".")
        .Set(value);
    absl::StrAppendFormat(&measures, " %s %.4f", measure, value);
  };
  if (evaluation.has_loss()) note("loss", evaluation.loss());
  if (evaluation.has_reward()) note("reward", evaluation.reward());
  status_.Update([&](v1::Run& run) {
    if (!run.has_first_evaluation()) *run.mutable_first_evaluation() = evaluation;
    *run.mutable_last_evaluation() = evaluation;
  });
  LogInfo("eval after step ", evaluation.step(), ":", measures, " over ", evaluation.samples(),
          " samples");
  return absl::OkStatus();
}

void Recorder::SetTotalSteps(int64_t steps) {
  status_.Update([&](v1::Run& run) { run.set_total_steps(steps); });
}

// Groups do not finish in the order that they started.
void Recorder::FirstTokenSampled(double time) {
  if (first_token_time_ && *first_token_time_ <= time) return;
  first_token_time_ = time;
  status_.Update([&](v1::Run& run) {
    *run.mutable_first_token_time() = TimeUtil::MicrosecondsToTimestamp(time * 1e6);
  });
}

void Recorder::Warn(const std::string& message) {
  LogWarning(message);
  status_.Update([&](v1::Run& run) {
    if (run.warnings_size() == kWarningsListed) run.mutable_warnings()->DeleteSubrange(0, 1);
    run.add_warnings(message);
    run.set_warning_count(run.warning_count() + 1);
  });
}

}  // namespace hone
