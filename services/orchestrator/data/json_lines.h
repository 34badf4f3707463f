// Reads a JSON Lines file one row at a time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/base/json.h"

namespace hone {

struct JsonLine {
  int64_t number = 0;  // from 1, counting blank lines
  int64_t offset = 0;  // of `text` in the file
  std::string_view text;
  Json row;  // an object
};

inline constexpr int64_t kAllRows = INT64_MAX;

// Visits the first `max_rows` rows, skipping blank lines. Any error, the visitor's too, gets the
// file and the line put before it. A file with no rows is an error. The file may be a pipe.
absl::Status ReadJsonLines(const std::filesystem::path& file, int64_t max_rows,
                           absl::FunctionRef<absl::Status(const JsonLine&)> visit);

}  // namespace hone
