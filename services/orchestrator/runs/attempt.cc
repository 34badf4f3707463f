#include "services/orchestrator/runs/attempt.h"

#include <cerrno>
#include <system_error>

#include "absl/strings/match.h"
#include "common/base/status.h"

namespace hone {

AttemptEnd AttemptEnd::Failure(v1::RunError error) {
  const bool full = IsDiskFull(error.message());
  if (full) error.clear_bad_input();
  return {.cause = full ? Cause::kDiskFull : Cause::kFinal, .error = std::move(error)};
}

v1::RunError ToRunError(const absl::Status& status) {
  v1::RunError error;
  error.set_message(status.message());
  error.set_bad_input(IsBadInput(status));
  return error;
}

bool IsDiskFull(std::string_view message) {
  return absl::StrContains(message, std::generic_category().message(ENOSPC)) ||
         absl::StrContains(message, std::generic_category().message(EDQUOT));
}

}  // namespace hone
