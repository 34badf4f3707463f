#include "common/proof/step_checks.h"

#include <algorithm>

#include "common/base/status.h"

namespace hone {

// JSON has no other numbers than finite ones: the trace has null for the rest.
absl::StatusOr<std::string> CheckSteps(const TraceLines& trace) {
  if (!trace.in_order || trace.starts.size() != 1 || trace.finishes.size() != 1) {
    return BadInput("the trace must have one run_start first, and one run_finish last");
  }
  // A run that was begun from another folder's checkpoint has only the later steps.
  const Json& resumed = Member(trace.starts.front(), "resumed");
  const Json& last = trace.finishes.front().at("steps");
  const int64_t before = std::max<int64_t>(last.get<int64_t>(), 0) - std::ssize(trace.steps);
  if (before != 0 && (before < 0 || std::count(resumed.begin(), resumed.end(), before) == 0)) {
    return BadInput("the trace has ", trace.steps.size(), " step records for ", DumpJson(last),
                    " steps");
  }
  for (int64_t number = before; const Json& step : trace.steps) {
    if (Member(step, "step") != ++number)
      return BadInput("the record of step ", number, " is not in its place");
    for (const char* key : {"loss", "lr", "grad_norm", "tokens", "seconds"}) {
      if (Member(step, key).is_number() || Member(step, "skipped") == "not_finite") continue;
      return BadInput("step ", number, " has no finite ", key);
    }
  }
  return absl::StrCat("steps ", before + 1, " to ", DumpJson(last));
}

absl::StatusOr<std::string> CheckUpdates(const Json& updates) {
  int64_t applied = 0;
  int64_t unmeasured = 0;
  for (const Json& update : updates) {
    if (update.contains("skipped") || update.at("lr") == 0 || update.at("grad_norm") == 0) continue;
    // An earlier release took a run's first steps, if any.
    if (!update.contains("update_norm") && applied == 0) {
      ++unmeasured;
      continue;
    }
    const Json& norm = Member(update, "update_norm");
    if (!norm.is_number() || !update.at("grad_norm").is_number() || norm <= 0) {
      return BadInput("the update of step ", DumpJson(update.at("step")),
                      norm == 0 ? " moved no weight" : " is not finite");
    }
    ++applied;
  }
  const std::string earlier =
      absl::StrCat("an earlier release took ", unmeasured, " steps, and kept no norms");
  if (applied == 0 && unmeasured > 0) return absl::UnimplementedError(earlier);
  if (applied == 0)
    return BadInput("no step was an update: each was skipped, or had no rate or no gradient");
  return absl::StrCat(applied, " of ", updates.size(),
                      " steps were updates, all finite and non-zero",
                      unmeasured > 0 ? "; " + earlier : "");
}

}  // namespace hone
