#include "cli/inspect/commands.h"
#include "cli/inspect/output.h"
#include "common/base/status.h"
#include "common/spec/catalog.h"
#include "common/spec/load.h"
#include "common/spec/print.h"
#include "services/orchestrator/rewards/rewards.h"

namespace hone {

absl::Status ConfigCommand(const std::filesystem::path& spec_file,
                           std::span<const std::string> overrides, bool json) {
  HONE_ASSIGN_OR_RETURN(const v1::RunSpec spec, LoadSpec(spec_file, overrides));
  absl::Status usable = Rewards::Create(spec.rewards(), "rewards").status();
  usable.Update(Rewards::Create(spec.eval().rewards(), "eval.rewards").status());
  usable.Update(CheckThinking(spec));
  HONE_RETURN_IF_ERROR(WithContext(usable, spec_file.string()));
  return Print(json ? SpecToJson(spec) : SpecToYaml(spec));
}

}  // namespace hone
