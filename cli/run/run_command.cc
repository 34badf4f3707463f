#include <iostream>

#include "absl/strings/str_format.h"
#include "cli/run/commands.h"
#include "cli/run/earlier_run.h"
#include "cli/run/supervisor.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/spec/load.h"
#include "common/spec/print.h"
#include "services/orchestrator/data/run_inputs.h"

namespace hone {
namespace {

void PinRevision(const ModelFolder& model, v1::RunSpec& spec) {
  if (!model.commit.empty()) spec.mutable_model()->set_revision(model.commit);
}

void PrintResult(const v1::RunSpec& spec, const v1::Evaluation& first, const v1::Evaluation& last) {
  if (last.step() > first.step()) {
    for (const v1::RewardSpec& reward : spec.eval().rewards()) {
      const std::string& name = reward.name();
      if (!first.rewards().contains(name) || !last.rewards().contains(name)) continue;
      std::cout << absl::StrFormat("eval %s: %.3f before, %.3f after step %d\n", Printable(name),
                                   first.rewards().at(name), last.rewards().at(name), last.step());
    }
  }
  const std::filesystem::path result = RunFolder(spec.output_dir()).result(spec);
  std::cout << result.filename().string() << ": " << Printable(result.string()) << "\n";
}

absl::Status ReportEarlierRun(const RunFolder& folder, const Trace& trace, v1::RunSpec spec) {
  HONE_ASSIGN_OR_RETURN(const RunInputs inputs, OpenRunInputs(spec));
  PinRevision(inputs.model, spec);
  HONE_RETURN_IF_ERROR(CheckAlreadyDone(folder, trace, spec));
  std::cerr << Printable(folder.root().string()) << " has already finished, with the same settings "
            << "and data; pass --restart to run it again\n";
  if (trace.evaluations.empty()) {
    PrintResult(spec, {}, {});
  } else {
    PrintResult(spec, trace.evaluations.front(), trace.evaluations.back());
  }
  return absl::OkStatus();
}

absl::Status Train(const v1::RunSpec& spec) {
  const LocalRunOutcome outcome = RunLocally(spec);
  const v1::Run& run = outcome.run;
  if (run.has_result_path()) PrintResult(spec, run.first_evaluation(), run.last_evaluation());
  if (!outcome.status.ok() || run.state() == v1::RUN_STATE_SUCCEEDED) return outcome.status;
  if (!run.has_result_path()) return absl::CancelledError("stopped before the first step ended");
  // Stopping is how a run with no set length ends.
  if (!run.has_total_steps()) return absl::OkStatus();
  return absl::CancelledError(
      absl::StrCat("stopped after step ", run.last_step().step(), " of ", run.total_steps()));
}

}  // namespace

absl::Status RunCommand(const std::filesystem::path& spec_file,
                        std::span<const std::string> overrides, bool restart) {
  HONE_ASSIGN_OR_RETURN(v1::RunSpec spec, LoadSpec(spec_file, overrides));
  const RunFolder folder(spec.output_dir());
  HONE_RETURN_IF_ERROR(folder.CheckIsOurs());
  std::unique_ptr<FolderLock> lock;
  std::error_code error;
  if (std::filesystem::exists(folder.root(), error)) {
    HONE_ASSIGN_OR_RETURN(lock, FolderLock::Take(folder.root()));
    // An orchestrator that was started by hand holds only this lock.
    if (std::filesystem::exists(folder.state(), error)) {
      HONE_RETURN_IF_ERROR(FolderLock::Take(folder.state()).status());
    }
    if (!restart) {
      HONE_ASSIGN_OR_RETURN(const std::optional<Trace> earlier, FindEarlierRun(folder, spec));
      if (earlier) return ReportEarlierRun(folder, *earlier, spec);
    }
  }

  // Nothing is created, moved or removed until the inputs are known to be good.
  HONE_ASSIGN_OR_RETURN(const ModelFolder model, CheckInputsAndFetchWeights(spec));
  PinRevision(model, spec);
  if (restart && lock != nullptr && !std::filesystem::is_empty(folder.root(), error)) {
    HONE_ASSIGN_OR_RETURN(const std::filesystem::path aside, MoveAside(folder, spec));
    std::cerr << "moved the earlier run to " << Printable(aside.string()) << "\n";
    lock.reset();
  }
  if (lock == nullptr) {
    HONE_ASSIGN_OR_RETURN(lock, FolderLock::Take(folder.root()));
    if (!std::filesystem::is_empty(folder.root(), error)) {
      return BadInput(folder.root().string(), " was filled by something else while this run began");
    }
  }
  folder.RemoveFalseStart();
  HONE_RETURN_IF_ERROR(folder.Create(SpecToYaml(spec)));
  return Train(spec);
}

}  // namespace hone
