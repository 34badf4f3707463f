#include "common/service/restart.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <iterator>
#include <sstream>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "common/base/stopwatch.h"
#include "common/service/stop_signal.h"

namespace hone {
namespace {

constexpr char kVariable[] = "HONE_RESTARTED";
constexpr double kReapSeconds = 1;

std::vector<int> DescriptorsThatOutliveExec() {
  std::vector<int> found;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error)) {
    const int descriptor = std::atoi(entry.path().filename().c_str());
    if (descriptor > STDERR_FILENO && fcntl(descriptor, F_GETFD) == 0) found.push_back(descriptor);
  }
  return found;
}

// The exec closed the Python processes' lifelines, which kills them. A child that a shell left to
// this process may live on.
void ReapChildren() {
  const Stopwatch waited;
  while (waitpid(-1, nullptr, WNOHANG) >= 0 && waited.seconds() < kReapSeconds) {
    absl::SleepFor(absl::Milliseconds(2));
  }
}

}  // namespace

Life BeginLife(char** argv) {
  const char* handed = std::getenv(kVariable);
  if (handed == nullptr) return {.inherited_descriptors = DescriptorsThatOutliveExec()};
  std::istringstream words(handed);
  unsetenv(kVariable);
  Life life;
  words >> life.restarts >> life.grpc_port >> life.metrics_port;
  life.inherited_descriptors.assign(std::istream_iterator<int>(words), {});

  // `ps` would call it "exe".
  prctl(PR_SET_NAME, std::filesystem::path(argv[0]).filename().c_str());
  // Streams and libraries open files without O_CLOEXEC, and may do so up to the moment of the exec.
  for (const int descriptor : DescriptorsThatOutliveExec()) {
    if (std::ranges::count(life.inherited_descriptors, descriptor) == 0) close(descriptor);
  }
  ReapChildren();
  return life;
}

absl::Status Restart(char** argv, const Life& life) {
  std::string handed =
      absl::StrCat(kVariable, "=", life.restarts + 1, " ", life.grpc_port, " ", life.metrics_port,
                   " ", absl::StrJoin(life.inherited_descriptors, " "));
  std::vector<char*> environment = {handed.data()};
  for (char** entry = environ; *entry != nullptr; ++entry) environment.push_back(*entry);
  environment.push_back(nullptr);
  std::fflush(stdout);
  HoldStopSignals();
  // During an exec no thread can be started, and one that tries in a destructor would abort us all.
  std::set_terminate([] {
    while (true) pause();
  });
  // It is the running program even after its file has been replaced or deleted.
  execve("/proc/self/exe", argv, environment.data());
  return absl::InternalError(absl::ErrnoToStatus(errno, "cannot start again").message());
}

}  // namespace hone
