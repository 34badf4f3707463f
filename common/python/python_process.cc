#include "common/python/python_process.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "common/base/files.h"
#include "common/base/status.h"

namespace hone {
namespace {

constexpr absl::Duration kLongestImport = absl::Minutes(10);

}  // namespace

absl::StatusOr<std::unique_ptr<PythonProcess>> PythonProcess::Start(const PythonLaunch& launch,
                                                                    const TemporaryFolder& folder,
                                                                    int number) {
  auto process = absl::WrapUnique(new PythonProcess);
  process->stem_ = folder.path() / std::to_string(number);
  // The folder's own path may be too long for a socket.
  process->address_ =
      absl::StrCat("unix:/proc/self/fd/", folder.descriptor(), "/", number, ".socket");
  process->started_ = absl::Now();

  HONE_ASSIGN_OR_RETURN(const SpawnedPython spawned,
                        SpawnPython(launch, {folder.path(), std::to_string(number)},
                                    folder.descriptor(), "grpcio and protobuf"));
  process->program_ = spawned.program;
  process->pid_ = spawned.pid;
  process->lifeline_ = spawned.lifeline;
  return process;
}

std::optional<absl::StatusOr<Json>> PythonProcess::Report() {
  const bool exited = HasExited();  // first, since it may report and then exit
  if (const std::string file = stem_ + ".report"; access(file.c_str(), F_OK) == 0) {
    const absl::StatusOr<Json> report = ReadJsonObject(file);
    if (!report.ok()) return report;
    const Json& error = Member(*report, "error");
    if (error.is_string()) return BadInput(error.get<std::string>());
    return std::make_optional<absl::StatusOr<Json>>(std::in_place, Member(*report, "code"));
  }
  if (exited) return BadInput("while it imported the spec's code, ", DescribeExit());
  if (absl::Now() - started_ < kLongestImport) return std::nullopt;
  return absl::DeadlineExceededError(absl::StrCat(program_, " took over ",
                                                  absl::FormatDuration(kLongestImport),
                                                  " to import the spec's code", DescribeHang()));
}

// It is not reaped yet, so that its id cannot go to another process before Kill.
bool PythonProcess::HasExited() const {
  siginfo_t info = {};
  return pid_ == 0 || waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 ||
         info.si_pid != 0;
}

void PythonProcess::Terminate() const {
  if (pid_ != 0) kill(pid_, SIGTERM);
}

void PythonProcess::Kill() {
  if (pid_ != 0) {
    kill(pid_, SIGKILL);
    kill(-pid_, SIGKILL);  // its own children
    while (waitpid(pid_, &wait_status_, 0) < 0 && errno == EINTR) {
    }
    pid_ = 0;
  }
  if (lifeline_ >= 0) close(std::exchange(lifeline_, -1));
}

std::string PythonProcess::DescribeExit() {
  Kill();
  if (WIFEXITED(wait_status_)) {
    return absl::StrCat(program_, " exited with status ", WEXITSTATUS(wait_status_), Stack());
  }
  const int signal = WTERMSIG(wait_status_);
  return absl::StrCat(program_, " was killed by signal ", signal, " (",
                      signal == SIGKILL ? "SIGKILL, as when memory runs out" : strsignal(signal),
                      ")", Stack());
}

std::string PythonProcess::DescribeHang() {
  if (pid_ != 0) kill(pid_, SIGQUIT);
  absl::SleepFor(absl::Milliseconds(50));  // for it to write its stack
  Kill();
  return Stack();
}

std::string PythonProcess::Stack() const {
  const std::string text = ReadFile(stem_ + ".stack").value_or("");
  const std::string_view stack = std::string_view(text).substr(0, text.find("\nExtension modules"));
  return stack.empty() ? "" : absl::StrCat("\n", absl::StripTrailingAsciiWhitespace(stack));
}

}  // namespace hone
