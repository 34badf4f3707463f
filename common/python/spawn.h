// Starts the user's Python, which is HONE_PYTHON or python3.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace hone {

struct PythonLaunch {
  std::map<std::string, std::string> environment;  // on top of this process's
  // It reads this process's stdin, and shares its terminal. Otherwise Ctrl-C does not reach it.
  bool foreground = false;
};

struct SpawnedPython {
  std::string program;
  pid_t pid = 0;
  int lifeline =
      -1;  // the caller's to close, which the process reads as the end of its descriptor 3
};

// Whatever it prints goes to stderr. `folder`, unless it is -1, becomes its descriptor 4. `needs`
// are the packages that an error asks for.
absl::StatusOr<SpawnedPython> SpawnPython(const PythonLaunch& launch,
                                          std::vector<std::string> arguments, int folder,
                                          std::string_view needs);

}  // namespace hone
