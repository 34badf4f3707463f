#include "cli/run/timed_run.h"

#include <cstdlib>
#include <fstream>

#include "absl/time/clock.h"
#include "cli/run/supervisor.h"
#include "common/artifacts/run_folder.h"
#include "common/artifacts/trace.h"
#include "common/base/machine.h"
#include "common/base/status.h"
#include "common/spec/print.h"
#include "common/spec/rank_layout.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

// Not getrusage, which would count the peak of whatever program started this one.
int64_t OwnPeakMemoryBytes() {
  std::ifstream status("/proc/self/status");
  int64_t kib = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kib;
  }
  return kib * 1024;
}

}  // namespace

absl::StatusOr<fs::path> MakeTemporaryFolder(const std::string& command) {
  std::error_code error;
  const fs::path parent = fs::temp_directory_path(error);
  if (error) return BadInput("TMPDIR: ", error.message());
  std::string name = fs::absolute(parent / ("hone-" + command + "-XXXXXX")).string();
  if (mkdtemp(name.data()) == nullptr) return absl::ErrnoToStatus(errno, "cannot create " + name);
  return name;
}

absl::StatusOr<TimedRun> TimeRun(const v1::RunSpec& spec) {
  if (spec.max_steps() < 2) return BadInput("max_steps must be 2 or more: the first is a warm-up");
  HONE_RETURN_IF_ERROR(
      CheckLayout(spec.parallel(), spec.parallel().trainers(), "parallel.trainers"));
  const RunFolder folder(spec.output_dir());
  HONE_ASSIGN_OR_RETURN(const std::unique_ptr<FolderLock> lock, FolderLock::Take(folder.root()));
  if (std::error_code error; !fs::is_empty(folder.root(), error)) {
    return BadInput("output_dir: ", spec.output_dir(), " is not empty");
  }
  HONE_RETURN_IF_ERROR(folder.Create(SpecToYaml(spec)));
  const absl::Time start_time = absl::Now();
  const LocalRunOutcome outcome = RunLocally(spec, {.discard_result = spec.data().has_fake()});
  HONE_RETURN_IF_ERROR(outcome.status);
  if (outcome.run.state() != v1::RUN_STATE_SUCCEEDED) return absl::CancelledError("stopped");
  if (outcome.disturbed) {
    return absl::AbortedError("the run lost a service or had to recover, so its times are void");
  }

  HONE_ASSIGN_OR_RETURN(Trace trace, ReadTrace(folder.trace()));
  const v1::StepSummary& last = trace.steps.back();
  const int64_t peak_bytes = last.has_peak_device_bytes()
                                 ? last.peak_device_bytes()
                                 : outcome.peak_memory_bytes + OwnPeakMemoryBytes();
  return TimedRun{start_time, outcome.run, std::move(trace.steps), peak_bytes / kBytesPerGib};
}

}  // namespace hone
