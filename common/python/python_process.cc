#include "common/python/python_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/base/files.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/spec/text_roles.h"

namespace hone {
namespace {

// As in worker.py.
constexpr int kLifeline = 3;
constexpr int kFolder = 4;

constexpr absl::Duration kLongestImport = absl::Minutes(10);

std::map<std::string, std::string> Environment(const PythonLaunch& launch) {
  std::map<std::string, std::string> variables = launch.environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::pair<std::string, std::string> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    variables.insert(variable);
  }
  if (variables.contains(kSubmittedVariable)) variables.erase("HONE_TOKEN");
  return variables;
}

std::vector<char*> NullTerminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Returns an error number.
int Spawn(std::vector<std::string> arguments, const std::map<std::string, std::string>& variables,
          bool foreground, int lifeline, int folder, pid_t& pid) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : variables) entries.push_back(absl::StrCat(name, "=", value));
  // A copy, since `folder` may have the number that the lifeline is about to get.
  const int spare = fcntl(folder, F_DUPFD_CLOEXEC, kFolder + 1);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, lifeline, kLifeline);
  posix_spawn_file_actions_adddup2(&files, spare, kFolder);
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
  if (!foreground) posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | (foreground ? 0 : POSIX_SPAWN_SETSID));
  const int error = posix_spawnp(&pid, arguments[0].c_str(), &files, &attributes,
                                 NullTerminated(arguments).data(), NullTerminated(entries).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  close(spare);
  return error;
}

}  // namespace

absl::StatusOr<std::unique_ptr<PythonProcess>> PythonProcess::Start(const PythonLaunch& launch,
                                                                    const TemporaryFolder& folder,
                                                                    int number) {
  const std::map<std::string, std::string> variables = Environment(launch);
  const auto chosen = variables.find("HONE_PYTHON");
  auto process = absl::WrapUnique(new PythonProcess);
  process->program_ =
      chosen == variables.end() || chosen->second.empty() ? "python3" : chosen->second;
  process->stem_ = folder.path() / std::to_string(number);
  // The folder's own path may be too long for a socket.
  process->address_ =
      absl::StrCat("unix:/proc/self/fd/", folder.descriptor(), "/", number, ".socket");
  process->started_ = absl::Now();

  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot start Python");
  process->lifeline_ = ends[1];
  pid_t pid = 0;
  const int error = Spawn({process->program_, folder.path(), std::to_string(number)}, variables,
                          launch.foreground, ends[0], folder.descriptor(), pid);
  close(ends[0]);
  if (error != 0) {
    return BadInput("cannot run ", Quoted(process->program_), ": ", std::strerror(error),
                    "; set HONE_PYTHON to a Python that has grpcio and protobuf");
  }
  process->pid_ = pid;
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
