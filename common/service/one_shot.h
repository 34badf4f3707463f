// For a worker program that the command line starts to do one job, with no orchestrator.
#pragma once

#include <iostream>

#include "absl/functional/function_ref.h"
#include "common/base/printable.h"
#include "common/base/status.h"

namespace hone {

// Returns the exit status.
inline int RunOneShot(absl::FunctionRef<absl::Status()> job) {
  absl::Status status;
  try {
    status = job();
  } catch (const std::exception& error) {
    status = absl::InternalError(error.what());
  }
  if (!status.ok()) std::cerr << "hone: " << Printable(status.message()) << "\n";
  return ExitCode(status);
}

}  // namespace hone
