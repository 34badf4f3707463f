#include <algorithm>
#include <cmath>
#include <iostream>
#include <numeric>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "cli/run/commands.h"
#include "cli/run/timed_run.h"
#include "common/base/json.h"
#include "common/base/status.h"
#include "common/hub/model_flops.h"
#include "common/spec/load.h"
#include "services/orchestrator/data/run_inputs.h"
#include "services/orchestrator/sft/fake_batch.h"

namespace hone {
namespace {

constexpr int kSteps = 4;

// Keeps what sets the trainer's speed, and takes out what a run on random tokens has no use for.
void AdjustForTiming(const std::filesystem::path& folder, v1::RunSpec& spec) {
  spec.set_output_dir(folder.string());
  spec.set_max_steps(kSteps);
  spec.clear_eval();
  spec.clear_scheduler();
  spec.clear_ckpt();
  spec.mutable_ckpt()->set_enabled(false);
  spec.mutable_data()->mutable_fake();
}

// What the step needs, not what it did: recomputation is not counted, and attention is causal.
double StepFlops(const RunInputs& inputs, const v1::TokenForest& batch) {
  const TrainingFlops costs = CountTrainingFlops(inputs.config, inputs.adapter);
  double flops = 0;
  for (const v1::Segment& sample : batch.segments()) {
    const double length = sample.token_ids_size();
    flops += length * (costs.per_row + costs.per_target + costs.per_attended * length / 2);
  }
  return flops;
}

Json Measure(const v1::RunSpec& spec, const RunInputs& inputs, const TimedRun& timed) {
  std::vector<double> times;
  double tokens = 0;
  double flops = 0;
  for (const v1::StepSummary& step : std::span(timed.steps).subspan(1)) {
    times.push_back(step.seconds());
    tokens += step.tokens();
    flops += StepFlops(inputs, FakeBatch(spec, inputs.config.vocab, step.step()).forest);
  }
  const double count = std::ssize(times);
  const double seconds = std::reduce(times.begin(), times.end());
  double squares = 0;
  for (const double time : times) squares += std::pow(time - seconds / count, 2);
  return {
      {"device", timed.run.device()},
      {"steps", times.size()},
      {"step_s", seconds / count},
      {"step_s_std", std::sqrt(squares / std::max(count - 1, 1.0))},
      {"step_s_min", std::ranges::min(times)},
      {"step_s_max", std::ranges::max(times)},
      {"tokens_per_s", tokens / seconds},
      {"flops", flops / count},
      {"mfu", timed.run.has_peak_flops() ? Json(flops / seconds / timed.run.peak_flops()) : Json()},
      {"peak_gib", timed.peak_gib}};
}

void PrintText(const Json& result) {
  const auto number = [&](const char* key) { return result.at(key).get<double>(); };
  std::cout << absl::StrFormat("the trainer alone, on %s\n", result.at("device").get<std::string>())
            << absl::StrFormat("step       %.3f +- %.3f s (%.3f to %.3f)\n", number("step_s"),
                               number("step_s_std"), number("step_s_min"), number("step_s_max"))
            << absl::StrFormat("tokens/s   %.0f\n", number("tokens_per_s"))
            << absl::StrFormat("GFLOP/s    %.1f\n", number("flops") / number("step_s") / 1e9)
            << (result.at("mfu").is_null() ? "MFU        unknown, as is this device's peak rate\n"
                                           : absl::StrFormat("MFU        %.3f\n", number("mfu")))
            << absl::StrFormat("peak       %.2f GiB\n", number("peak_gib"));
}

}  // namespace

absl::Status BenchSpecCommand(const std::filesystem::path& spec_file,
                              std::span<const std::string> overrides, bool json) {
  HONE_ASSIGN_OR_RETURN(const std::filesystem::path temporary, MakeTemporaryFolder("bench"));
  const absl::Cleanup remover = [&] {
    std::error_code ignored;
    std::filesystem::remove_all(temporary, ignored);
  };
  HONE_ASSIGN_OR_RETURN(
      const v1::RunSpec spec,
      LoadSpec(spec_file, overrides, std::bind_front(AdjustForTiming, temporary)));
  if (!spec.data().has_fake())
    return BadInput("hone bench SPEC needs data.fake; use hone run for your data");
  HONE_ASSIGN_OR_RETURN(const RunInputs inputs, OpenRunInputs(spec));
  HONE_RETURN_IF_ERROR(FetchWeights(spec, inputs));
  HONE_ASSIGN_OR_RETURN(const TimedRun timed, TimeRun(spec));
  const Json result = Measure(spec, inputs, timed);
  if (json) {
    std::cout << DumpJson(result) << "\n";
  } else {
    PrintText(result);
  }
  return absl::OkStatus();
}

}  // namespace hone
