#include "services/orchestrator/runs/wandb_follower.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "absl/time/clock.h"
#include "common/artifacts/run_folder.h"
#include "common/base/stopwatch.h"
#include "common/python/package_files.h"
#include "common/python/spawn.h"

namespace hone {
namespace {

constexpr double kFinishSeconds = 30;
constexpr absl::Duration kLook = absl::Milliseconds(50);
constexpr int kNoClient = 3;  // as in the script

// It is not reaped, so that its id cannot go to another process.
bool HasExited(pid_t pid) {
  siginfo_t info = {};
  return waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

// Gives what went wrong, if anything did.
std::string Watch(const SpawnedPython& python, const std::stop_token& stop) {
  while (!stop.stop_requested() && !HasExited(python.pid)) absl::SleepFor(kLook);
  close(python.lifeline);
  for (const Stopwatch waited; waited.seconds() < kFinishSeconds && !HasExited(python.pid);)
    absl::SleepFor(kLook);
  const bool hung = !HasExited(python.pid);
  kill(-python.pid, SIGKILL);
  int status = 0;
  waitpid(python.pid, &status, 0);
  if (hung)
    return absl::StrCat("its client had not finished after ", kFinishSeconds,
                        " s; `wandb sync` can send the rest");
  if (WIFEXITED(status) && WEXITSTATUS(status) == kNoClient)
    return python.program + " has no wandb; install it, or set HONE_PYTHON";
  return status == 0 ? "" : "its client stopped, and the orchestrator's log may say why";
}

}  // namespace

WandbFollower::WandbFollower(const v1::RunSpec& spec, std::function<void(std::string)> warn) {
  const auto lose = [warn = std::move(warn)](std::string_view why) {
    if (!why.empty()) warn(absl::StrCat("the run goes on without Weights & Biases: ", why));
  };
  const std::vector<PackageFile> files = PackageFiles();
  const std::string script(std::ranges::find(files, "wandb_follower.py", &PackageFile::name)->text);
  const RunFolder folder(spec.output_dir());
  const absl::StatusOr<SpawnedPython> python =
      SpawnPython({}, {"-c", script, folder.root(), folder.Id()}, /*folder=*/-1, "wandb");
  if (!python.ok()) {
    lose(python.status().message());
    return;
  }
  watcher_ = std::jthread([=](const std::stop_token& stop) { lose(Watch(*python, stop)); });
}

}  // namespace hone
