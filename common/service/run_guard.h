// Keeps an exception in one run's work from ending the worker and its other runs.
#pragma once

#include <exception>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "hone/v1/workers.pb.h"

namespace hone {

// Without the stack that LibTorch adds.
inline std::string_view Describe(const std::exception& error) {
  const std::string_view text = error.what();
  return text.substr(0, text.find("\nException raised from "));
}

// Gives an exception as a status, unless it is the CUDA runtime's or cuBLAS's. After one of those,
// nothing that the process computes can be trusted.
inline absl::Status GuardRun(absl::FunctionRef<absl::Status()> work) {
  try {
    return work();
  } catch (const std::exception& error) {
    if (Describe(error).starts_with("CUDA error")) throw;
    return absl::InternalError(Describe(error));
  }
}

inline v1::WorkerFailure RunFailure(const absl::Status& why) {
  v1::WorkerFailure failure;
  failure.set_message(why.message());
  failure.set_bad_input(IsBadInput(why));
  failure.set_run_only(true);
  failure.set_transient(absl::IsDataLoss(why) || absl::IsUnavailable(why));
  return failure;
}

}  // namespace hone
