// Hands a command's tensor work to a worker program, since `hone` links no tensor library.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace hone {

// Replaces this process with the program of that name beside it. It returns only on failure.
absl::Status BecomeWorker(std::string_view name, std::vector<std::string> arguments,
                          std::string_view input);

}  // namespace hone
