// Finds the separator and the header of a table as a person or a spreadsheet saved it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "hone/v1/spec.pb.h"

namespace hone {

struct CsvHeader {
  size_t end = 0;  // in the text, after any titles and the header
  char separator = ',';
  bool spaced = false;             // typed as "a, b"
  std::vector<std::string> names;  // trimmed; some may be empty, but not the last
};

// `head` is the start of the file. `usual_separator` wins where another would do as well.
absl::StatusOr<CsvHeader> FindHeader(std::string_view head, char usual_separator,
                                     const v1::DataSpec& spec);

}  // namespace hone
