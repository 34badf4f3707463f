#include <algorithm>
#include <iostream>
#include <ranges>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "cli/inspect/become_worker.h"
#include "cli/inspect/commands.h"
#include "common/artifacts/checkpoint_owner.h"
#include "common/artifacts/run_folder.h"
#include "common/artifacts/trace.h"
#include "common/base/files.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/spec/load.h"
#include "services/orchestrator/data/run_inputs.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kSampleRows = 4;
constexpr size_t kSampleTokens = 128;

struct SavedStep {
  fs::path weights;
  std::optional<CheckpointFolder> checkpoint;  // absent for the run's result
};

std::map<int64_t, SavedStep> ListSavedSteps(const v1::RunSpec& spec, const Trace& trace) {
  std::map<int64_t, SavedStep> steps;
  const fs::path result = RunFolder(spec.output_dir()).result(spec);
  std::error_code error;
  if (trace.result_step && fs::exists(result, error)) steps[*trace.result_step] = {result};
  if (!OwnsCheckpoints(spec)) return steps;
  for (const auto& [step, checkpoint] : ListCheckpoints(CheckpointsOf(spec))) {
    // The result stands in for a damaged checkpoint of its step.
    if (!steps.contains(step) || checkpoint.Verify(/*with_optimizer=*/false).ok())
      steps[step] = {checkpoint.weights(), checkpoint};
  }
  return steps;
}

absl::StatusOr<int64_t> ChooseStep(const std::string& wanted,
                                   const std::map<int64_t, SavedStep>& saved, const Trace& trace) {
  if (wanted.empty()) return saved.rbegin()->first;
  if (absl::EqualsIgnoreCase(wanted, "best")) {
    std::vector<v1::Evaluation> candidates = trace.evaluations;
    std::erase_if(candidates, [&](const v1::Evaluation& evaluation) {
      return !saved.contains(evaluation.step());
    });
    if (!candidates.empty()) return std::ranges::max(candidates, {}, EvaluationScore).step();
    return BadInput(
        "--step best: none of the run's saved steps was evaluated; give the run an `eval` section");
  }
  if (int64_t step = 0; absl::SimpleAtoi(wanted, &step) && saved.contains(step)) return step;
  const auto steps = std::views::keys(saved);
  return BadInput("--step must be best or a saved step (",
                  absl::StrJoin(steps.begin(), steps.end(), ", "), "), not ", Quoted(wanted));
}

// Lines of token ids to measure a merge on: the data's first rows or, without them, random ones.
std::string SampleTokens(v1::RunSpec spec) {
  spec.clear_eval();
  if (spec.model().has_lora()) spec.mutable_model()->mutable_lora()->Clear();
  spec.mutable_optim()->clear_embedding_lr();
  spec.mutable_data()->set_max_samples(kSampleRows);
  const absl::StatusOr<RunInputs> inputs = OpenRunInputs(spec);
  std::string lines;
  const auto add = [&](const auto& rows) {
    for (int64_t row = 0; rows != nullptr && row < rows->size(); ++row) {
      const auto sample = rows->Get(row);
      if (!sample.ok() || sample->token_ids.size() < 2) continue;
      const std::span ids(sample->token_ids);
      absl::StrAppend(&lines, absl::StrJoin(ids.last(std::min(ids.size(), kSampleTokens)), " "),
                      "\n");
    }
  };
  if (inputs.ok()) add(inputs->examples);
  if (inputs.ok()) add(inputs->train.dataset);
  if (lines.empty())
    std::cerr << "the run's data cannot be read, so the merge is measured on random tokens\n";
  return lines;
}

}  // namespace

absl::Status ExportCommand(const ExportArguments& arguments) {
  const RunFolder folder(fs::absolute(arguments.run));
  std::error_code error;
  if (!fs::exists(folder.spec(), error) || !fs::exists(folder.trace(), error)) {
    return BadInput(arguments.run,
                    " is not a run folder, which has spec.yaml and training_trace.jsonl");
  }
  HONE_ASSIGN_OR_RETURN(
      v1::RunSpec spec,
      LoadSpec(folder.spec(), arguments.model.empty()
                                  ? std::vector<std::string>()
                                  : std::vector<std::string>{"model.name=" + arguments.model,
                                                             "model.revision=null"}));
  const std::string model = arguments.model.empty() ? "" : spec.model().name();
  spec.set_output_dir(folder.root().string());  // it may have been moved
  const bool merge = arguments.adapter.empty();
  if (!merge && !spec.model().has_lora())
    return BadInput(arguments.run, " trained all weights, and has no adapter; use --merged");
  const fs::path out =
      (fs::weakly_canonical(fs::absolute(merge ? arguments.merged : arguments.adapter), error) / "")
          .parent_path();
  if (fs::exists(out, error) && !(fs::is_directory(out, error) && fs::is_empty(out, error))) {
    return BadInput(out.string(), " exists, and is left alone; name a new or empty folder");
  }

  HONE_ASSIGN_OR_RETURN(const Trace trace, ReadTrace(folder.trace()));
  const std::map<int64_t, SavedStep> saved = ListSavedSteps(spec, trace);
  if (saved.empty()) return BadInput(arguments.run, " has no checkpoint and no result");
  HONE_ASSIGN_OR_RETURN(const int64_t step, ChooseStep(arguments.step, saved, trace));
  const SavedStep& source = saved.at(step);
  if (source.checkpoint)
    HONE_RETURN_IF_ERROR(source.checkpoint->Verify(/*with_optimizer=*/false).status());
  std::cerr << "exporting the weights of step " << step << "\n";
  const std::string samples = merge ? SampleTokens(spec) : "";

  const fs::path partial = PartialPath(out);
  fs::remove_all(partial, error);
  HONE_RETURN_IF_ERROR(MakeFolders(partial));
  if (fs::exists(source.weights / "tokenizer.json", error)) {
    HONE_ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::Load(source.weights));
    HONE_RETURN_IF_ERROR(tokenizer->Save(partial));
  }
  return BecomeWorker("hone-trainer",
                      {"export", source.checkpoint ? source.checkpoint->spec() : folder.spec(),
                       model, source.weights, merge ? "merged" : "adapter", arguments.dtype, out},
                      samples);
}

}  // namespace hone
