// Results on stdout.
#pragma once

#include <cerrno>
#include <cstdio>
#include <string_view>

#include "absl/status/status.h"

namespace hone {

// A full disk or a closed pipe is an error, so that a cut-off result never exits with 0.
inline absl::Status Print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return absl::OkStatus();
  }
  return absl::ErrnoToStatus(errno, "cannot write to stdout");
}

}  // namespace hone
