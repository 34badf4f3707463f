// Reads JSON Lines one row at a time, for commands that take a pipe. A data set is a Table.
#pragma once

#include <cstdint>
#include <filesystem>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/base/json.h"

namespace hone {

struct JsonLine {
  int64_t number = 0;  // from 1, counting blank lines
  Json row;            // an object
};

// Visits the rows, skipping blank lines. Any error, the visitor's too, gets the
// file and the line put before it. A file with no rows is an error. The file may be a pipe.
absl::Status ReadJsonLines(const std::filesystem::path& file,
                           absl::FunctionRef<absl::Status(const JsonLine&)> visit);

}  // namespace hone
