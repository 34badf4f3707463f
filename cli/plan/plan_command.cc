#include <cmath>
#include <iostream>

#include "absl/strings/str_format.h"
#include "cli/inspect/output.h"
#include "cli/plan/commands.h"
#include "cli/plan/planned_model.h"
#include "cli/plan/step_time.h"
#include "cli/run/local_device.h"
#include "common/base/json.h"
#include "common/base/machine.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/spec/catalog.h"
#include "common/spec/disk_plan.h"
#include "common/spec/load.h"
#include "common/spec/savings.h"

namespace hone {
namespace {

Json Gib(int64_t bytes) {
  return std::round(static_cast<double>(bytes) / kBytesPerGib * 1e6) / 1e6;
}

Json InGib(const MemoryParts& parts) {
  return {{"weights", Gib(parts.weights)},     {"adapter", Gib(parts.adapter)},
          {"optimizer", Gib(parts.optimizer)}, {"activations", Gib(parts.activations)},
          {"cache", Gib(parts.cache)},         {"workspace", Gib(parts.workspace)}};
}

Json MakePlan(const PlannedModel& model, const TargetDevice& device, bool on_this_machine) {
  const RunShape& run = model.run;
  const MemoryParts least = ForecastPeak(run, device, /*free_bytes=*/0);
  const MemoryParts peak = ForecastPeak(run, device, device.free_bytes);
  DiskParts disk = PlanDisk(run);
  disk.download = model.download_bytes;
  const Verdict verdict = VerdictOn(least.total(), device);
  const std::optional<double> seconds = RoughStepSeconds(run, device);
  const bool known = verdict != Verdict::kUnknown;
  Json plan = {{"verdict", VerdictWord(verdict)},
               {"peak_gib", Gib(peak.total())},
               {"disk_gib", Gib(disk.total())},
               {"least_gib", Gib(least.total())},
               {"ample_gib", Gib(AmpleBytes(run, device))},
               {"step_s", seconds ? Json(*seconds) : Json()},
               {"model", run.spec.model().name()},
               {"parameters", model.stored_values},
               {"device", device.name},
               {"device_gib", known ? Gib(device.total_bytes) : Json()},
               {"free_gib", known ? Gib(device.free_bytes) : Json()},
               {"peak_parts_gib", InGib(peak)},
               {"least_parts_gib", InGib(least)},
               {"disk_parts_gib",
                {{"download", Gib(disk.download)},
                 {"checkpoints", Gib(disk.checkpoints)},
                 {"result", Gib(disk.result)},
                 {"samples", Gib(disk.samples)}}},
               {"changes", Json::array()},
               {"notes", Json::array()}};
  if (!known) {
    plan["notes"].push_back("nvidia-smi did not give the GPU's memory; name a card with --gpu");
  } else if (verdict != Verdict::kFits) {
    const Savings savings = FindSavings(run, device);
    plan["changes"] = savings.overrides;
    plan["notes"].push_back(savings.Advice());
  }
  if (!on_this_machine) return plan;
  const absl::StatusOr<std::string> room =
      CheckDisk(disk, run.spec.output_dir(), run.spec.ckpt().output_dir());
  if (!room.ok() || !room->empty())
    plan["notes"].push_back(room.value_or(std::string(room.status().message())));
  return plan;
}

std::string Tables(const Json& plan) {
  const auto number = [&](const char* key) { return plan[key].get<double>(); };
  std::string text =
      absl::StrFormat("%s, %.2f billion parameters, on %s", plan["model"].get<std::string>(),
                      number("parameters") / 1e9, plan["device"].get<std::string>());
  if (!plan["device_gib"].is_null())
    absl::StrAppendFormat(&text, " (%.1f of %.1f GiB free)", number("free_gib"),
                          number("device_gib"));
  absl::StrAppendFormat(&text, "\n\n%-14s %8s %8s\n", "Memory, GiB", "peak", "least");
  for (const auto& [part, gib] : plan["peak_parts_gib"].items()) {
    absl::StrAppendFormat(&text, "  %-12s %8.2f %8.2f\n", part == "cache" ? "KV and state" : part,
                          gib.get<double>(), plan["least_parts_gib"][part].get<double>());
  }
  absl::StrAppendFormat(&text,
                        "  %-12s %8.2f %8.2f\nIt gets no faster past %.2f GiB.\n\nDisk, GiB\n",
                        "all", number("peak_gib"), number("least_gib"), number("ample_gib"));
  for (const auto& [part, gib] : plan["disk_parts_gib"].items())
    absl::StrAppendFormat(&text, "  %-12s %8.2f\n", part, gib.get<double>());
  absl::StrAppendFormat(&text, "  %-12s %8.2f\n\n", "all", number("disk_gib"));
  if (!plan["step_s"].is_null()) {
    absl::StrAppendFormat(
        &text, "If every sequence is as long as it may be, a step takes roughly %.*f s.\n",
        number("step_s") < 10 ? 1 : 0, number("step_s"));
  }
  return text;
}

std::string AsText(const Json& plan) {
  std::string text = plan["peak_gib"].is_null() ? "" : Tables(plan);
  absl::StrAppend(&text, "Verdict: ", plan["verdict"].get<std::string>(), "\n");
  for (const Json& note : plan["notes"]) absl::StrAppend(&text, note.get<std::string>(), "\n");
  return Printable(text);
}

}  // namespace

absl::Status PlanCommand(const std::filesystem::path& spec_file,
                         std::span<const std::string> overrides, const std::string& gpu,
                         bool json) {
  std::optional<Card> card;
  if (!gpu.empty()) {
    HONE_ASSIGN_OR_RETURN(card, FindCard(gpu));
  }
  const auto for_the_card = [&](v1::RunSpec& spec) {
    if (card) spec.set_device(v1::DEVICE_CUDA);
  };
  HONE_ASSIGN_OR_RETURN(const v1::RunSpec spec, LoadSpec(spec_file, overrides, for_the_card));
  HONE_RETURN_IF_ERROR(CheckThinking(spec));
  const absl::StatusOr<PlannedModel> model = DescribeModel(spec);
  if (!model.ok() && !absl::IsUnavailable(model.status())) return model.status();
  const Json plan =
      model.ok() ? MakePlan(*model, card ? NamedDevice(spec, *card) : LocalDevice(spec), !card)
                 : Json{{"verdict", VerdictWord(Verdict::kUnknown)},
                        {"peak_gib", nullptr},
                        {"disk_gib", nullptr},
                        {"notes", Json::array({model.status().message()})}};
  return Print(json ? DumpJson(plan) + "\n" : AsText(plan));
}

}  // namespace hone
