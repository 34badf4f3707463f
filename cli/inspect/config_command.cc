#include "cli/inspect/commands.h"
#include "cli/inspect/output.h"
#include "common/base/status.h"
#include "common/spec/load.h"
#include "common/spec/print.h"
#include "services/orchestrator/rewards/rewards.h"

namespace hone {

absl::Status ConfigCommand(const std::filesystem::path& spec_file,
                           std::span<const std::string> overrides, bool json) {
  HONE_ASSIGN_OR_RETURN(const v1::RunSpec spec, LoadSpec(spec_file, overrides));
  absl::Status patterns = Rewards::Create(spec.rewards(), "rewards").status();
  patterns.Update(Rewards::Create(spec.eval().rewards(), "eval.rewards").status());
  HONE_RETURN_IF_ERROR(WithContext(patterns, spec_file.string()));
  return Print(json ? SpecToJson(spec) : SpecToYaml(spec));
}

}  // namespace hone
