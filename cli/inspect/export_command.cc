#include <algorithm>
#include <iostream>

#include "absl/strings/str_join.h"
#include "cli/inspect/become_worker.h"
#include "cli/inspect/commands.h"
#include "common/artifacts/run_folder.h"
#include "common/artifacts/saved_steps.h"
#include "common/base/files.h"
#include "common/base/status.h"
#include "common/spec/load.h"
#include "services/orchestrator/data/run_inputs.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kSampleRows = 4;
constexpr size_t kSampleTokens = 128;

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
  if (inputs.ok() && !inputs->train.empty()) add(inputs->train.front().dataset);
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

  HONE_ASSIGN_OR_RETURN(const SavedStep source, FindSavedStep(spec, arguments.step));
  std::cerr << "exporting the weights of step " << source.step << "\n";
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
