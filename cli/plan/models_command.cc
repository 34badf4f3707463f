#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/inspect/output.h"
#include "cli/plan/commands.h"
#include "cli/plan/planned_model.h"
#include "cli/run/local_device.h"
#include "common/base/json.h"
#include "common/base/machine.h"
#include "common/base/status.h"
#include "common/spec/catalog.h"
#include "common/spec/disk_plan.h"
#include "common/spec/resolve.h"

namespace hone {
namespace {

// With LoRA, and every other setting at its default.
absl::StatusOr<PlannedModel> UsualRun(const CatalogEntry& entry, v1::Algorithm algorithm) {
  v1::RunSpec spec;
  spec.set_algorithm(algorithm);
  spec.mutable_model()->set_name(entry.id);
  spec.mutable_model()->mutable_lora();
  spec.mutable_data()->set_path("any");
  if (!IsSupervised(spec)) spec.add_rewards()->set_type(v1::REWARD_TYPE_EXACT);
  HONE_RETURN_IF_ERROR(Resolve(spec));
  return DescribeModel(spec);
}

double RoundedUpGib(int64_t bytes) {
  return std::ceil(static_cast<double>(bytes) / kBytesPerGib * 10) / 10;
}

absl::StatusOr<Json> Describe(const CatalogEntry& entry) {
  HONE_ASSIGN_OR_RETURN(const Card card, FindCard(entry.card));
  HONE_ASSIGN_OR_RETURN(const PlannedModel sft, UsualRun(entry, v1::ALGORITHM_SFT));
  HONE_ASSIGN_OR_RETURN(const PlannedModel grpo, UsualRun(entry, v1::ALGORITHM_GRPO));
  const auto least = [&](const RunShape& run) {
    return RoundedUpGib(LeastBytes(run, NamedDevice(run.spec, card)));
  };
  return Json{{"id", entry.id},
              {"display_name", entry.display_name},
              {"parameters", sft.stored_values},
              {"algorithms", entry.algorithms},
              {"quantization", entry.quantization},
              {"thinking", entry.thinking},
              {"sft_gib", least(sft.run)},
              {"grpo_gib", least(grpo.run)},
              {"disk_gib", RoundedUpGib(sft.stored_bytes + PlanDisk(sft.run).total())},
              {"card", entry.card},
              {"notes", entry.notes}};
}

}  // namespace

absl::Status ModelsCommand(bool json) {
  std::vector<Json> models;
  for (const CatalogEntry& entry : Catalog()) {
    HONE_ASSIGN_OR_RETURN(models.emplace_back(), Describe(entry));
  }
  std::ranges::sort(models, {},
                    [](const Json& model) { return model["parameters"].get<int64_t>(); });
  if (json) return Print(DumpJson(models) + "\n");
  std::string text = absl::StrFormat("%-36s %6s %5s %5s %5s  %-7s %-8s %s\n", "MODEL", "SIZE",
                                     "SFT", "GRPO", "DISK", "WEIGHTS", "THINKING", "CARD");
  for (const Json& model : models) {
    const auto word = [&](const char* key) { return model[key].get<std::string>(); };
    const auto number = [&](const char* key) { return model[key].get<double>(); };
    absl::StrAppendFormat(
        &text, "%-36s %5.2fB %5.1f %5.1f %5.1f  %-7s %-8s %s\n  %s, for %s. %s\n", word("id"),
        number("parameters") / 1e9, number("sft_gib"), number("grpo_gib"), number("disk_gib"),
        word("quantization") == "none" ? "bf16" : "nf4", word("thinking"), word("card"),
        word("display_name"),
        absl::StrJoin(model["algorithms"].get<std::vector<std::string>>(), ", "), word("notes"));
  }
  return Print(text +
               "\nSFT and GRPO are the least GiB on a GPU, and DISK is in GiB, with LoRA and the "
               "defaults.\n`hone plan` gives them for your own spec.\n");
}

}  // namespace hone
