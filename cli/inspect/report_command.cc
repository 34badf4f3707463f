#include "cli/inspect/commands.h"
#include "cli/inspect/output.h"
#include "common/artifacts/run_folder.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/report/report.h"

namespace hone {

absl::Status ReportCommand(std::span<const std::filesystem::path> runs, std::filesystem::path out) {
  if (out.empty()) out = RunFolder(runs.size() == 1 ? runs.front() : "").report();
  HONE_RETURN_IF_ERROR(WriteReport(runs, out));
  return Print(Printable(out.string()) + "\n");
}

}  // namespace hone
