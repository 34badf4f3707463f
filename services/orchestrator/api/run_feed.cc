#include "services/orchestrator/api/run_feed.h"

#include <algorithm>

#include "common/artifacts/trace.h"
#include "common/base/status.h"

namespace hone {
namespace {

// A client may stop at the first message that tells of an end.
v1::Run BeforeItsSteps(v1::Run run) {
  if (run.has_end_time()) run.set_state(v1::RUN_STATE_RUNNING);
  run.clear_end_time();
  run.clear_error();
  run.clear_result_path();
  run.clear_last_step();
  run.clear_first_evaluation();
  run.clear_last_evaluation();
  return run;
}

}  // namespace

absl::Status RunFeed::CatchUp(v1::Run run, Send send) {
  const int64_t step = run.last_step().step();
  const bool evaluated = run.has_last_evaluation() && run.last_evaluation().step() > evaluated_;
  if (step > step_ && (step - 1 > step_ || evaluated)) {
    HONE_RETURN_IF_ERROR(SendFromTrace(run, send));
  }
  // A run that is recovering may show its checkpoint's step.
  if (sent_ && step < sent_->step()) *run.mutable_last_step() = *sent_;
  if (run.has_last_step()) sent_ = run.last_step();
  step_ = std::max(step_, step);
  if (evaluated) evaluated_ = run.last_evaluation().step();
  return send(run);
}

absl::Status RunFeed::SendFromTrace(const v1::Run& run, Send send) const {
  const absl::StatusOr<Trace> trace = ReadTrace(trace_);
  if (!trace.ok()) return absl::DataLossError(trace.status().message());
  v1::Run then = BeforeItsSteps(run);
  auto evaluation = trace->evaluations.begin();
  const auto evaluate_before = [&](int64_t step) {
    for (; evaluation != trace->evaluations.end() && evaluation->step() < step; ++evaluation) {
      if (!then.has_first_evaluation()) *then.mutable_first_evaluation() = *evaluation;
      *then.mutable_last_evaluation() = *evaluation;
      if (evaluation->step() > evaluated_) HONE_RETURN_IF_ERROR(send(then));
    }
    return absl::OkStatus();
  };
  for (const v1::StepSummary& step : trace->steps) {
    if (step.step() >= run.last_step().step()) break;
    HONE_RETURN_IF_ERROR(evaluate_before(step.step()));
    *then.mutable_last_step() = step;
    if (step.step() > step_) HONE_RETURN_IF_ERROR(send(then));
  }
  return evaluate_before(run.last_step().step());
}

}  // namespace hone
