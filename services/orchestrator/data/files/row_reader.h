// What every format is read through: its rows in order, each as the text of a JSON object.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"

namespace hone {

struct RowText {
  std::string_view json;          // not yet validated; good until the next row is read
  std::optional<int64_t> offset;  // if the file has these very bytes
};

class RowReader {
 public:
  virtual ~RowReader() = default;

  // Nothing at the end of the file.
  virtual absl::StatusOr<std::optional<RowText>> Next() = 0;
  // Where the last row, or the last error, starts. From 1; 0 in a file that has no lines.
  virtual int64_t line() const { return 0; }
};

}  // namespace hone
