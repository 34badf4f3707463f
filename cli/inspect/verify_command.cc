#include <algorithm>
#include <array>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/inspect/commands.h"
#include "cli/inspect/output.h"
#include "common/base/json.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/proof/verify.h"

namespace hone {

absl::Status VerifyCommand(const VerifyRequest& request, bool json) {
  HONE_ASSIGN_OR_RETURN(const std::vector<ProofCheck> checks, VerifyRun(request));
  std::vector<std::string> failed;
  Json list = Json::array();
  std::string text;
  for (const auto& [name, outcome, detail] : checks) {
    const char* word = std::array{"passed", "failed", "skipped"}[static_cast<int>(outcome)];
    if (outcome == ProofCheck::Outcome::kFailed) failed.push_back(name);
    list.push_back({{"name", name}, {"status", word}, {"detail", detail}});
    absl::StrAppendFormat(&text, "%-8s %-16s %s\n", word, name, detail);
  }
  HONE_RETURN_IF_ERROR(
      Print(json ? DumpJson({{"ok", failed.empty()}, {"checks", list}}) + "\n" : Printable(text)));
  return failed.empty()
             ? absl::OkStatus()
             : absl::DataLossError("these checks failed: " + absl::StrJoin(failed, ", "));
}

}  // namespace hone
