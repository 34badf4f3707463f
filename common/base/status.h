// Propagating absl::Status, and what a status means to the shell.
#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define HONE_RETURN_IF_ERROR(expression)                                                \
  do {                                                                                  \
    if (absl::Status hone_status = (expression); !hone_status.ok()) return hone_status; \
  } while (false)

#define HONE_CONCAT_INNER(a, b) a##b
#define HONE_CONCAT(a, b) HONE_CONCAT_INNER(a, b)
#define HONE_ASSIGN_OR_RETURN_INNER(result, target, ...) \
  auto result = (__VA_ARGS__);                           \
  if (!result.ok()) return std::move(result).status();   \
  target = *std::move(result)
#define HONE_ASSIGN_OR_RETURN(target, ...) \
  HONE_ASSIGN_OR_RETURN_INNER(HONE_CONCAT(hone_result_, __LINE__), target, __VA_ARGS__)

namespace hone {

// The user's spec, files or arguments are at fault.
template <typename... Parts>
absl::Status BadInput(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

inline bool IsBadInput(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsNotFound(status);
}

// 0 done, 1 the work failed, 2 bad input.
inline int ExitCode(const absl::Status& status) {
  if (status.ok()) return 0;
  return IsBadInput(status) ? 2 : 1;
}

// Puts "context: " before an error's message.
inline absl::Status WithContext(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

}  // namespace hone
