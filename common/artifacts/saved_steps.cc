#include "common/artifacts/saved_steps.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "common/artifacts/checkpoint_owner.h"
#include "common/artifacts/run_folder.h"
#include "common/artifacts/trace.h"
#include "common/base/printable.h"
#include "common/base/status.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

std::map<int64_t, SavedStep> ListSavedSteps(const v1::RunSpec& spec, const Trace& trace) {
  std::map<int64_t, SavedStep> steps;
  const fs::path result = RunFolder(spec.output_dir()).result(spec);
  std::error_code error;
  if (trace.result_step && fs::exists(result, error))
    steps[*trace.result_step] = {*trace.result_step, result};
  if (!OwnsCheckpoints(spec)) return steps;
  for (const auto& [step, checkpoint] : ListCheckpoints(CheckpointsOf(spec))) {
    // The result stands in for a damaged checkpoint of its step.
    if (!steps.contains(step) || checkpoint.Verify(/*with_optimizer=*/false).ok())
      steps[step] = {step, checkpoint.weights(), checkpoint};
  }
  return steps;
}

absl::StatusOr<int64_t> ChooseStep(const std::string& wanted,
                                   const std::map<int64_t, SavedStep>& saved, const Trace& trace,
                                   const std::string& metric) {
  if (wanted.empty()) return saved.rbegin()->first;
  if (absl::EqualsIgnoreCase(wanted, "best")) {
    std::vector<v1::Evaluation> candidates = trace.evaluations;
    std::erase_if(candidates, [&](const v1::Evaluation& evaluation) {
      return !saved.contains(evaluation.step());
    });
    const auto score = [&](const v1::Evaluation& each) { return EvaluationScore(each, metric); };
    if (!candidates.empty()) return std::ranges::max(candidates, {}, score).step();
    return BadInput(
        "--step best: none of the run's saved steps was evaluated; give the run an `eval` section");
  }
  if (int64_t step = 0; absl::SimpleAtoi(wanted, &step) && saved.contains(step)) return step;
  const auto steps = std::views::keys(saved);
  return BadInput("--step must be best or a saved step (",
                  absl::StrJoin(steps.begin(), steps.end(), ", "), "), not ", Quoted(wanted));
}

}  // namespace

absl::StatusOr<SavedStep> FindSavedStep(const v1::RunSpec& spec, const std::string& wanted) {
  HONE_ASSIGN_OR_RETURN(const Trace trace, ReadTrace(RunFolder(spec.output_dir()).trace()));
  const std::map<int64_t, SavedStep> saved = ListSavedSteps(spec, trace);
  if (saved.empty()) return BadInput(spec.output_dir(), " has no checkpoint and no result");
  HONE_ASSIGN_OR_RETURN(const int64_t step, ChooseStep(wanted, saved, trace, spec.eval().metric()));
  const SavedStep& source = saved.at(step);
  if (source.checkpoint) {
    HONE_RETURN_IF_ERROR(source.checkpoint->Verify(/*with_optimizer=*/false).status());
  }
  return source;
}

}  // namespace hone
