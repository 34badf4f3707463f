#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "cli/run/commands.h"
#include "cli/run/supervisor.h"
#include "cli/run/workloads.h"
#include "common/artifacts/run_folder.h"
#include "common/artifacts/trace.h"
#include "common/base/json.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/spec/load.h"
#include "common/spec/print.h"
#include "common/spec/resolve.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

constexpr double kBytesPerGib = 1 << 30;

absl::StatusOr<fs::path> MakeTemporaryFolder() {
  std::error_code error;
  const fs::path parent = fs::temp_directory_path(error);
  if (error) return BadInput("TMPDIR: ", error.message());
  std::string name = fs::absolute(parent / "hone-bench-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) return absl::ErrnoToStatus(errno, "cannot create " + name);
  return name;
}

// Not getrusage, which would count the peak of whatever program started this one.
int64_t OwnPeakMemoryBytes() {
  std::ifstream status("/proc/self/status");
  int64_t kib = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kib;
  }
  return kib * 1024;
}

template <typename Field>
double Median(std::span<const v1::StepSummary> steps, Field field) {
  std::vector<double> values;
  for (const v1::StepSummary& step : steps) values.push_back((step.*field)());
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

template <typename Field>
double Mean(std::span<const v1::StepSummary> steps, Field field) {
  double sum = 0;
  for (const v1::StepSummary& step : steps) sum += (step.*field)();
  return sum / std::ssize(steps);
}

// The figures must describe the named shape and prompts, and count all of the step's work.
absl::Status CheckOverrides(const v1::RunSpec& rules, const v1::RunSpec& spec) {
  if (spec.model().name() != rules.model().name() || spec.data().path() != rules.data().path() ||
      spec.data().has_prompt_template() || spec.data().has_system_prompt() ||
      spec.has_tokenizer() || !spec.model().debug().random_init()) {
    return BadInput(
        "hone bench makes its own model, tokenizer and prompts; use hone run for yours");
  }
  if (spec.max_steps() < 2) return BadInput("max_steps must be 2 or more: the first is a warm-up");
  return absl::OkStatus();
}

Json Measure(const ModelShape& shape, Workload workload, const v1::RunSpec& spec,
             const LocalRunOutcome& outcome, absl::Time start_time,
             std::span<const v1::StepSummary> steps) {
  const auto timed = steps.subspan(1);
  workload.prompts = spec.rollout().prompts_per_step();
  workload.group = spec.rollout().group_size();
  workload.completion_len =
      std::min<int64_t>(spec.rollout().max_tokens(), spec.model().seq_len() - workload.prompt_len);
  workload.shortest = spec.model().debug().shortest_completion();
  const double flops = StepFlops(shape, workload, spec.model().has_lora());
  // Overlapped steps end in bursts, and the warm-up samples for later ones, so all of them count.
  const bool overlapped = spec.rollout().max_staleness() > 0;
  const auto typical = [&](auto field) {
    return overlapped ? Mean(steps, field) : Median(timed, field);
  };
  const double seconds = typical(&v1::StepSummary::seconds);
  const int64_t peak_bytes = timed.back().has_peak_device_bytes()
                                 ? timed.back().peak_device_bytes()
                                 : outcome.peak_memory_bytes + OwnPeakMemoryBytes();
  const v1::Run& run = outcome.run;
  const absl::Time first_token = absl::FromUnixSeconds(run.first_token_time().seconds()) +
                                 absl::Nanoseconds(run.first_token_time().nanos());
  return {{"shape", shape.name},
          {"workload", workload.name},
          {"device", run.device()},
          {"step_s", seconds},
          {"generate_s", Median(timed, &v1::StepSummary::generate_seconds)},
          {"train_s", Median(timed, &v1::StepSummary::train_seconds)},
          {"tokens_per_s", typical(&v1::StepSummary::tokens) / seconds},
          {"flops", flops},
          {"mfu", run.has_peak_flops() ? Json(flops / seconds / run.peak_flops()) : Json()},
          {"mismatch_kl", Median(timed, &v1::StepSummary::mismatch_kl)},
          {"first_token_s", absl::ToDoubleSeconds(first_token - start_time)},
          {"peak_gib", peak_bytes / kBytesPerGib}};
}

void PrintText(const Json& result, std::span<const std::string> overrides) {
  const auto number = [&](const char* key) { return result.at(key).get<double>(); };
  const auto text = [&](const char* key) { return result.at(key).get<std::string>(); };
  std::cout << absl::StrFormat("%s %s on %s\n", text("shape"), text("workload"), text("device"));
  if (!overrides.empty()) {
    std::cout << "with overrides: " << Printable(absl::StrJoin(overrides, " ")) << "\n";
  }
  std::cout << absl::StrFormat("step       %.3f s (generate %.3f, train %.3f)\n", number("step_s"),
                               number("generate_s"), number("train_s"))
            << absl::StrFormat("tokens/s   %.0f\n", number("tokens_per_s"))
            << absl::StrFormat("GFLOP/s    %.1f\n", number("flops") / number("step_s") / 1e9);
  if (!result.at("mfu").is_null()) std::cout << absl::StrFormat("MFU        %.3f\n", number("mfu"));
  std::cout << absl::StrFormat("peak       %.2f GiB\n", number("peak_gib"));
}

}  // namespace

absl::Status BenchCommand(const std::string& shape_name, const std::string& workload_name,
                          std::span<const std::string> overrides, bool json) {
  HONE_ASSIGN_OR_RETURN(const ModelShape shape, FindShape(shape_name));
  HONE_ASSIGN_OR_RETURN(const Workload workload, FindWorkload(workload_name));
  HONE_ASSIGN_OR_RETURN(const fs::path temporary, MakeTemporaryFolder());
  const absl::Cleanup remover = [&] {
    std::error_code ignored;
    fs::remove_all(temporary, ignored);
  };
  HONE_ASSIGN_OR_RETURN(const v1::RunSpec rules, WriteBenchInputs(shape, workload, temporary));
  v1::RunSpec spec = rules;
  HONE_RETURN_IF_ERROR(ApplyOverrides(overrides, spec));
  HONE_RETURN_IF_ERROR(CheckOverrides(rules, spec));
  HONE_RETURN_IF_ERROR(Resolve(spec));

  const RunFolder folder(spec.output_dir());
  HONE_ASSIGN_OR_RETURN(const std::unique_ptr<FolderLock> lock, FolderLock::Take(folder.root()));
  if (std::error_code error; !fs::is_empty(folder.root(), error)) {
    return BadInput("output_dir: ", spec.output_dir(), " is not empty");
  }
  HONE_RETURN_IF_ERROR(folder.Create(SpecToYaml(spec)));
  const absl::Time start_time = absl::Now();
  const LocalRunOutcome outcome = RunLocally(spec);
  HONE_RETURN_IF_ERROR(outcome.status);
  if (outcome.run.state() != v1::RUN_STATE_SUCCEEDED) return absl::CancelledError("stopped");

  HONE_ASSIGN_OR_RETURN(const Trace trace, ReadTrace(folder.trace()));
  const auto timed = std::span(trace.steps).subspan(1);
  if (std::ranges::any_of(timed, &v1::StepSummary::skipped_groups)) {
    return BadInput("with these overrides groups were left out of training, so the step's time ",
                    "would not be that of the workload");
  }
  Json result = Measure(shape, workload, spec, outcome, start_time, trace.steps);
  result["overrides"] = std::vector(overrides.begin(), overrides.end());
  if (json) {
    std::cout << DumpJson(result) << "\n";
  } else {
    PrintText(result, overrides);
  }
  return absl::OkStatus();
}

}  // namespace hone
